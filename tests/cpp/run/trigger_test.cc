#include "run/trigger.h"

#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <csignal>
#include <latch>
#include <thread>

#include "base/interrupt.h"
#include "support/errors.h"
#include "support/hooked_coordinator.h"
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

// For a second and a half one process cannot reach the coordinator, or its thread stands still.
TEST(Trigger, AgreementsGoOnAfterAnOutageOrAPause) {
  const CapturedLog log;
  for (const auto& outage : {std::pair(0, false), std::pair(1, false), std::pair(1, true)}) {
    const int victim = outage.first;
    const bool pauses = outage.second;
    SCOPED_TRACE(fmt::format("process {}, pausing: {}", victim, pauses));
    std::vector<std::vector<int>> calls(3);
    std::atomic<int> failures = 0;
    std::barrier together(3);
    const Stopwatch running;
    RunJob(3, [&](const Group& plain) {
      const int rank = plain.rank();
      const auto hook = [&](const std::string& /*key*/) {
        if (rank != victim || running.Seconds() > 1.5) return;
        if (!pauses) Fail(ErrorCode::kPeer, "unreachable");
        Clock::System().Sleep(1.5);
      };
      Trigger trigger(Hooked(plain, 0.5, hook), {.period_s = 0.01});
      for (int call = 0; calls[rank].size() < 2; ++call) {
        together.arrive_and_wait();
        Clock::System().Sleep(0.002);
        if (trigger.Check() == Due::kYes) calls[rank].push_back(call);
        if (trigger.TakeFailure()) ++failures;
      }
      together.arrive_and_wait();
    });
    EXPECT_EQ(calls[1], calls[0]);
    EXPECT_EQ(calls[2], calls[0]);
    if (victim != 0) {
      EXPECT_GT(failures, 0);
    }
  }
}

// Process 0 has decided, but cannot say so until process 1 has been interrupted and has gone on.
TEST(Trigger, AProcessLearnsOfTheSaveThatItMissed) {
  for (const bool saved_anyway : {false, true}) {
    std::latch has_decided(1);
    std::latch has_gone_on(1);
    std::barrier together(2);
    RunJob(2, [&](const Group& plain) {
      const auto hook = [&](const std::string& key) {
        if (plain.rank() != 0 || !key.ends_with("fork-1/0/out/1")) return;
        has_decided.count_down();
        has_gone_on.wait();
      };
      Trigger trigger(Hooked(plain, 30, hook), {.period_s = 0.01});
      if (plain.rank() == 1) {
        has_decided.wait();
        {
          const InterruptScope scope([] { Fail(ErrorCode::kCancelled, "Ctrl-C"); });
          EXPECT_ERROR(trigger.Check(saved_anyway), kCancelled, "Ctrl-C");
        }
        EXPECT_EQ(trigger.Check(), Due::kNo);
        has_gone_on.count_down();
      }
      // Once they have agreed again, process 1 has heard of the first time.
      if (plain.rank() == 0) {
        has_gone_on.wait();
        EXPECT_EQ(trigger.Check(), Due::kYes);
      }
      while (trigger.Check() == Due::kNo) Clock::System().Sleep(0.002);
      EXPECT_EQ(trigger.TakeMissedSaves(), plain.rank() == 1 && !saved_anyway ? 1 : 0);
      together.arrive_and_wait();
    });
  }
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
