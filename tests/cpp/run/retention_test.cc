#include "run/retention.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "base/error.h"
#include "run/step_remover.h"
#include "support/job.h"

namespace shardkeep {
namespace {

constexpr int64_t kHourNs = 3600 * kNanosPerSecond;

// A step is saved every hour, and the rules apply after each. Returns those that stay.
std::vector<int64_t> KeptOfHourlySteps(int wrong_step, int64_t error_hours) {
  std::vector<StepFacts> steps;
  for (int64_t step = 0; step < 40; ++step) {
    steps.push_back({step, (100'000 + step + (step == wrong_step ? error_hours : 0)) * kHourNs});
    const std::vector<int64_t> expired = ExpiredSteps(steps, {.interval_s = 6 * 3600});
    std::erase_if(steps, [&](auto& each) { return std::ranges::count(expired, each.number) > 0; });
  }
  std::vector<int64_t> kept(steps.size());
  std::ranges::transform(steps, kept.begin(), &StepFacts::number);
  return kept;
}

TEST(Retention, AWrongClockLeavesNoLongGapAndKeepsLittleMore) {
  EXPECT_THAT(KeptOfHourlySteps(0, 0), testing::ElementsAre(0, 6, 12, 18, 24, 30, 36, 39));
  for (const int64_t error_hours : {-90'000, -7, -3, 3, 7, 9'000}) {
    for (int wrong_step = 0; wrong_step < 14; ++wrong_step) {
      SCOPED_TRACE(fmt::format("step {} is off by {} hours", wrong_step, error_hours));
      const std::vector<int64_t> kept = KeptOfHourlySteps(wrong_step, error_hours);
      for (size_t i = 1; i < kept.size(); ++i) EXPECT_LE(kept[i] - kept[i - 1], 7);
      EXPECT_LE(kept.size(), 10);
    }
  }
}

TEST(StepRemover, StuckStepsCostLittleAndGoOnceTheyCan) {
  const CapturedLog log;
  StepRemover remover;
  std::vector<std::string> there;
  std::set<std::string> stuck;
  const auto pass = [&] {
    int tries = 0;
    const auto removed = remover.Remove(there, [&](const std::string& name) {
      ++tries;
      if (stuck.contains(name)) Fail(ErrorCode::kStorage, "it is busy");
    });
    for (const std::string& name : removed) std::erase(there, name);
    return tries;
  };
  for (int step = 0; step < 200; ++step) {
    there.push_back(std::to_string(step));
    if (step % 2 == 0) stuck.insert(there.back());
    EXPECT_LE(pass(), 9);
  }
  EXPECT_THAT(there, testing::UnorderedElementsAreArray(stuck));
  EXPECT_EQ(std::ranges::count(log.text(), '\n'), 11);  // The first 8, and at 16, 32 and 64.

  stuck.erase("150");
  for (int i = 0; i < 13; ++i) pass();
  EXPECT_EQ(there.size(), 99);
  stuck.clear();
  pass();
  EXPECT_THAT(there, testing::IsEmpty());
}

}  // namespace
}  // namespace shardkeep
