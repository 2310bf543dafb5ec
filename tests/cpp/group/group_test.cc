#include "group/group.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "base/error.h"
#include "support/job.h"

namespace shardkeep {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

std::string Join(const std::vector<std::string>& parts) {
  return std::accumulate(parts.begin(), parts.end(), std::string());
}

TEST(Group, EveryProcessGetsTheDecisionAndNoKeyIsLeft) {
  const JobResult job = RunJob(4, [](Group group) {
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(group.RunRound(
                    "counting", [&] { return std::to_string(group.rank()); }, Join),
                "0123");
    }
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Group, NoProcessOfALargeJobMakesACallForEachOfTheOthers) {
  constexpr int kProcesses = 300;
  const JobResult job = RunJob(kProcesses, [](Group group) {
    EXPECT_EQ(group.RunRound(
                  "counting", [] { return std::string("x"); }, Join),
              std::string(kProcesses, 'x'));
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
  for (const Traffic& traffic : job.traffic) EXPECT_LT(traffic.calls, kProcesses / 2);
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Group, AFailureReachesThoseWhoseRelayHasFailed) {
  const JobResult job = RunJob(200, [](Group group) {
    if (group.rank() == 1) return group.Abort("the disk is full");
    group.RunRound(
        "writing", [] { return std::string(); }, Join);
  });
  EXPECT_THAT(job.errors[100].value().what(), HasSubstr("process 1 failed"));
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Group, AFailureOfAnyProcessIsAFailureOfAll) {
  for (int culprit = 0; culprit < 3; ++culprit) {
    const JobResult job = RunJob(3, [&](Group group) {
      const auto contribute = [&] {
        if (group.rank() == culprit) Fail(ErrorCode::kStorage, "the disk is full");
        return std::string();
      };
      group.RunRound("writing", contribute, Join);
    });
    for (int rank = 0; rank < 3; ++rank) {
      const Error& error = job.errors[rank].value();
      EXPECT_EQ(error.code(), rank == culprit ? ErrorCode::kStorage : ErrorCode::kPeer);
      EXPECT_THAT(error.what(),
                  HasSubstr(rank == culprit ? "the disk is full"
                                            : fmt::format("process {} failed while writing: the "
                                                          "disk is full",
                                                          culprit)));
    }
    EXPECT_THAT(job.keys_left, IsEmpty());
  }
}

TEST(Group, NoKeyIsLeftWhenAllFailAtOnce) {
  const JobResult job = RunJob(4, [](Group group) {
    for (int round = 0; round < 50; ++round) group.Fork().Abort("the disk is full");
  });
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Group, AFailedDecisionKeepsItsKindEverywhere) {
  const JobResult job = RunJob(3, [](Group group) {
    group.RunRound(
        "claiming", [] { return std::string(); },
        [](const auto& /*parts*/) -> std::string { Fail(ErrorCode::kExists, "taken"); });
  });
  for (const auto& error : job.errors) EXPECT_EQ(error.value().code(), ErrorCode::kExists);
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Group, NamesTheProcessThatNeverArrivesAndWarnsMeanwhile) {
  for (const int absent : {0, 2}) {
    const CapturedLog log;
    const auto process = [&](Group group) {
      if (group.rank() != absent)
        group.RunRound(
            "starting", [] { return std::string(); }, Join);
    };
    const JobResult job = RunJob(4, process, /*timeout_s=*/1.5);
    for (int rank = 0; rank < 4; ++rank) {
      if (rank == absent) continue;
      EXPECT_EQ(job.errors[rank].value().code(), ErrorCode::kPeer);
      EXPECT_THAT(
          job.errors[rank]->what(),
          HasSubstr(fmt::format("process {} did not arrive within 1.5 s while starting", absent)));
    }
    EXPECT_THAT(log.text(), HasSubstr(fmt::format("still waiting for process {}", absent)));
  }
}

}  // namespace
}  // namespace shardkeep
