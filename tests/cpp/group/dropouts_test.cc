// Rounds in which a process is interrupted, times out, dies or restarts.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>

#include "base/error.h"
#include "base/interrupt.h"
#include "group/group.h"
#include "support/errors.h"
#include "support/hooked_coordinator.h"
#include "support/job.h"

namespace shardkeep {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

// Every process says `word`, and the decision is all that was said.
std::string Say(Group& group, const std::string& word, const std::string& phase = "talking") {
  return group.RunRound(
      phase, [&] { return word; },
      [](const std::vector<std::string>& words) {
        std::string all;
        for (const std::string& each : words) all += each;
        return all;
      });
}

// In Python, Ctrl-C can arrive within any request.
TEST(Dropouts, AnInterruptAtAnyRequestReachesTheOthers) {
  const CapturedLog log;
  for (const int victim : {0, 2}) {
    for (int at = 0;; ++at) {
      SCOPED_TRACE(fmt::format("request {} of process {}", at, victim));
      bool struck = false;
      const JobResult job = RunJob(3, [&](const Group& plain) {
        int round = 0;
        Group group = Hooked(plain, 30, [&, requests = 0](const std::string& /*key*/) mutable {
          if (plain.rank() != victim || round > 0 || requests++ != at) return;
          struck = true;
          throw std::runtime_error("Ctrl-C");
        });
        try {
          for (; round < 2; ++round) EXPECT_EQ(Say(group, "x"), "xxx");
        } catch (const Error&) {
          throw;
        } catch (const std::runtime_error&) {
          EXPECT_EQ(plain.rank(), victim);
        }
      });
      if (!struck) break;
      EXPECT_THAT(job.errors[1].value().what(),
                  HasSubstr(fmt::format("process {} failed while talking: it was stopped by Ctrl-C",
                                        victim)));
    }
  }
}

TEST(Dropouts, ProcessZeroDoesNotDecideForOneThatHasLeft) {
  std::latch has_left(1);
  const JobResult job = RunJob(2, [&](Group group) {
    if (group.rank() == 0) {
      has_left.wait();
      group.RunRound(
          "committing", [] { return std::string(); },
          [](const auto& /*parts*/) -> std::string { Fail(ErrorCode::kInvalid, "it decided"); });
      return;
    }
    const InterruptScope scope([] { Fail(ErrorCode::kCancelled, "Ctrl-C"); });
    EXPECT_ERROR(Say(group, "x", "committing"), kCancelled, "Ctrl-C");
    EXPECT_TRUE(group.failed_undecided());
    has_left.count_down();
  });
  EXPECT_STREQ(job.errors[0].value().what(), "process 1 failed while committing: Ctrl-C");
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Dropouts, ARequestThatFailsIsMadeAgain) {
  const JobResult job = RunJob(3, [](const Group& plain) {
    Group group = Hooked(plain, 30, [requests = 0](const std::string& /*key*/) mutable {
      if (requests++ % 2 == 0) Fail(ErrorCode::kPeer, "unreachable");
    });
    EXPECT_EQ(Say(group, "x"), "xxx");
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
  EXPECT_THAT(job.keys_left, IsEmpty());
}

// Process 1 passes the answer on to those from 65.
constexpr int kProcessesWithRelay = 70;

TEST(Dropouts, ThoseBelowADeadRelayGetTheDecision) {
  const CapturedLog log;
  const JobResult job = RunJob(kProcessesWithRelay, [](const Group& plain) {
    Group group = Hooked(plain, 30, [&, dead = false](const std::string& key) mutable {
      dead |= plain.rank() == 1 && key.ends_with("out/67");
      if (dead) Fail(ErrorCode::kCancelled, "dead");
    });
    EXPECT_EQ(Say(group, "x").size(), kProcessesWithRelay);
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
}

TEST(Dropouts, ARelayThatTimesOutBeforeTheDecisionFailsAll) {
  const CapturedLog log;
  std::latch has_left(1);
  const JobResult job = RunJob(kProcessesWithRelay, [&](const Group& plain) {
    Group group = Hooked(plain, plain.rank() == 1 ? 0.2 : 30);
    if (plain.rank() == 2) has_left.wait();
    EXPECT_ERROR(Say(group, "x"), kPeer, "did not arrive within 0.2 s");
    if (plain.rank() == 1) has_left.count_down();
  });
  EXPECT_THAT(job.keys_left, IsEmpty());
}

TEST(Dropouts, ARelayThatTimesOutDuringTheDecisionIsTheOnlyOneToMissIt) {
  const CapturedLog log;
  std::latch others_are_here(kProcessesWithRelay - 1);
  std::latch has_left(1);
  RunJob(kProcessesWithRelay, [&](const Group& plain) {
    Group group = Hooked(plain, plain.rank() == 1 ? 0.5 : 30, [&](const std::string& key) {
      if (plain.rank() != 1 && key.ends_with(fmt::format("/0/here/{}", plain.rank()))) {
        others_are_here.count_down();
      }
    });
    Group next = group.Fork();
    const auto commit = [&] {
      return group.RunRound(
          "committing", [] { return std::string(); },
          [&](const auto& /*parts*/) {
            has_left.wait();
            return "done";
          });
    };
    if (plain.rank() == 1) {
      others_are_here.wait();
      EXPECT_ERROR(commit(), kPeer, "process 0 did not answer");
      EXPECT_FALSE(group.failed_undecided());
      return has_left.count_down();
    }
    EXPECT_EQ(commit(), "done");
    EXPECT_ERROR(Say(next, "x"), kPeer, "process 1 failed while committing");
  });
}

// One process of a job, which makes calls and can be started again.
class Life {
 public:
  explicit Life(const Group& plain)
      : coordinator_(std::make_shared<HookedCoordinator>(plain.coordinator(),
                                                         [](const std::string& /*key*/) {})) {}

  Group Call(double timeout_s = 30) { return {coordinator_, membership_, timeout_s}; }
  std::string Call(const std::string& word, const std::string& phase = "talking") {
    Group group = Call();
    return Say(group, word, phase);
  }
  void Restart() { membership_ = std::make_shared<Membership>(); }

 private:
  std::shared_ptr<Coordinator> coordinator_;
  std::shared_ptr<Membership> membership_ = std::make_shared<Membership>();
};

TEST(Dropouts, ARestartedProcessTakesNoOldAnswerAndJoinsTheNextCall) {
  const CapturedLog log;
  const JobResult job = RunJob(3, [](const Group& plain) {
    Life life(plain);
    for (const int victim : {1, 2, 1}) {
      EXPECT_EQ(life.Call("a"), "aaa");
      if (plain.rank() == victim) {
        plain.coordinator().Put(fmt::format("shardkeep/0/0/out/{}", victim),
                                std::string("\0\0stale", 7));
        life.Restart();
      }
      EXPECT_EQ(life.Call("b"), "bbb");
    }
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
}

TEST(Dropouts, ARestartedProcessIsRefusedByAnOlderCallAndByAnotherKind) {
  const CapturedLog log;
  const JobResult job = RunJob(3, [](const Group& plain) {
    const bool restarts = plain.rank() == 1;
    Life life(plain);
    Group manager = life.Call();
    Say(manager, "open");
    if (restarts) life.Restart();
    Group save = restarts ? life.Call() : manager.Fork();
    EXPECT_ERROR(Say(save, "x"), kPeer, "process 1 has restarted, and the others are talking");
    EXPECT_ERROR(life.Call("x", restarts ? "opening" : "saving"), kPeer,
                 "is opening while process 0 is saving");
    EXPECT_EQ(life.Call("x"), "xxx");
    if (restarts) return;
    save = manager.Fork();
    EXPECT_ERROR(Say(save, "x"), kPeer, "process 1 has restarted");
  });
  for (const auto& error : job.errors) EXPECT_FALSE(error);
}

TEST(Dropouts, ARestartedProcessThatNobodyCallsForSaysSo) {
  const CapturedLog log;
  const JobResult job = RunJob(2, [](const Group& plain) {
    Life life(plain);
    life.Call("x");
    if (plain.rank() == 0) return;
    life.Restart();
    Group group = life.Call(/*timeout_s=*/0.1);
    Say(group, "x");
  });
  EXPECT_THAT(job.errors[1].value().what(), HasSubstr("has restarted, and process 0 made no call"));
}

}  // namespace
}  // namespace shardkeep
