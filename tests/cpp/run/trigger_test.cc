#include "run/trigger.h"

#include <gtest/gtest.h>

#include <barrier>
#include <csignal>
#include <thread>

#include "support/job.h"

namespace shardkeep {
namespace {

// The calls at which each of three loops, of different speeds, is told that `kind` is due.
std::vector<std::vector<int>> CallsWithDue(const TriggerOptions& options, Due kind, size_t count,
                                           const std::function<void()>& once_running) {
  std::vector<std::vector<int>> calls(3);
  std::barrier together(3);
  const JobResult job = RunJob(3, [&](Group group) {
    const int rank = group.rank();
    Trigger trigger(std::move(group), options);
    together.arrive_and_wait();
    if (rank == 1) once_running();
    for (int call = 0; calls[rank].size() < count; ++call) {
      // Like a collective, this holds the fast loops while an agreement is under way.
      if (call % 7 == 0) together.arrive_and_wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(rank));
      if (trigger.Check() == kind) calls[rank].push_back(call);
    }
    together.arrive_and_wait();
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
  return calls;
}

TEST(Trigger, APeriodEndsAtTheSameCallOnEveryProcess) {
  const auto calls = CallsWithDue({.period_s = 0.01}, Due::kYes, 4, [] {});
  EXPECT_EQ(calls[1], calls[0]);
  EXPECT_EQ(calls[2], calls[0]);
}

TEST(Trigger, ASignalIsDueAtTheSameCallOnEveryProcess) {
  const auto calls =
      CallsWithDue({.signals = {SIGUSR1}}, Due::kPreempted, 1, [] { std::raise(SIGUSR1); });
  EXPECT_EQ(calls[1], calls[0]);
  EXPECT_EQ(calls[2], calls[0]);
}

TEST(Trigger, AloneEachSignalIsDueOnceAndTheHandlerGoesBack) {
  std::signal(SIGUSR2, SIG_IGN);
  {
    Trigger trigger({}, {.signals = {SIGUSR2}});
    for (int notice = 0; notice < 2; ++notice) {
      EXPECT_EQ(trigger.Check(), Due::kNo);
      std::raise(SIGUSR2);
      EXPECT_EQ(trigger.Check(), Due::kPreempted);
    }
  }
  EXPECT_EQ(std::signal(SIGUSR2, SIG_DFL), SIG_IGN);
}

}  // namespace
}  // namespace shardkeep
