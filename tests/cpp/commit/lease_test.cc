#include "commit/lease.h"

#include <gtest/gtest.h>

#include <vector>

#include "commit/commit.h"
#include "commit/leftovers.h"
#include "store/writer_id.h"
#include "support/memory_store.h"

namespace shardkeep {
namespace {

// Time goes by only when somebody sleeps.
class FakeClock final : public Clock {
 public:
  int64_t UnixNanos() const override { return static_cast<int64_t>(now_s_ * kNanosPerSecond); }
  double SteadySeconds() const override { return now_s_; }
  void Sleep(double seconds) override { now_s_ += seconds; }

 private:
  double now_s_ = 1000;
};

constexpr std::string_view kOnAnotherHost = "00000000000000010123456789abcdef";

TEST(Lease, IsTakenFromAnotherHostOnlyAfterTwoMinutesAndAfterStoppingIt) {
  FakeClock clock;
  const Location folder{MemoryStore::Create({.clock = &clock}), "lease"};
  MakeDirectories(folder);
  folder.store->Put((folder / kOnAnotherHost).path, "\n", PutMode::kUnseen);
  const Stopwatch waited(clock);
  const WriterId id;
  std::vector<std::string> stopped;
  Lease lease(folder, id.text(), [&](const std::string& other) { stopped.push_back(other); });
  lease.Take();
  EXPECT_NEAR(waited.Seconds(), 120, 1);
  EXPECT_EQ(stopped, std::vector{std::string(kOnAnotherHost)});
  EXPECT_TRUE(lease.IsHeld());
  EXPECT_EQ(folder.store->List(folder.path, "").size(), 1);
}

TEST(Staging, OfAnotherHostIsRemovedOnlyAfterAnHourOfSilence) {
  FakeClock clock;
  const Location step{MemoryStore::Create({.clock = &clock}), "run/7"};
  const Location staging = StagingLocation(step, std::string(kOnAnotherHost));
  MakeDirectories(staging);
  clock.Sleep(kSilenceSeconds - 1);
  step.store->Put((staging / "data").path, "still writing", PutMode::kUnseen);
  clock.Sleep(kSilenceSeconds - 1);
  EXPECT_TRUE(RemoveDeadStaging(step.Parent(), "").empty());
  clock.Sleep(2);
  EXPECT_EQ(RemoveDeadStaging(step.Parent(), "").size(), 1);
  EXPECT_FALSE(step.store->Stat(staging.path));
}

}  // namespace
}  // namespace shardkeep
