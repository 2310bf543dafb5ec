// Agreement between the processes of a job. A save is a series of rounds: in each, every process
// contributes a message, process 0 makes a decision from them, and all receive that decision or all
// throw. Every process must run the same rounds in the same order. round.h has the protocol.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/forks.h"
#include "group/coordinator.h"
#include "group/membership.h"

namespace shardkeep {

// How long a round waits for a late process, unless the caller gives a `timeout`.
inline constexpr double kDefaultTimeoutSeconds = 600;

// The message of a process that has nothing to say in a round, or an answer that says nothing.
inline std::string NoMessage() { return {}; }

// The processes that carry out one operation together, in rounds that process 0 decides.
// With no coordinator it is this process alone. Not thread-safe.
class Group {
 public:
  using Contribute = std::function<std::string()>;
  using Decide = std::function<std::string(std::vector<std::string> by_rank)>;

  Group() = default;
  // `operation` is the same on every process, and is never used for another group.
  Group(std::shared_ptr<Coordinator> coordinator, std::string operation, double timeout_s);
  // For the next collective call of a job whose processes may restart.
  Group(std::shared_ptr<Coordinator> coordinator, std::shared_ptr<Membership> membership,
        double timeout_s);

  int rank() const { return coordinator_ ? coordinator_->rank() : 0; }
  int size() const { return coordinator_ ? coordinator_->size() : 1; }

  // The same processes, for another operation, which may run at the same time as this one's rounds.
  Group Fork();
  // The same, for a caller that numbers all the forks of this group itself, each number once.
  Group Fork(uint64_t number) const;

  // kInvalid in a child of `fork()` that has inherited a group of several processes.
  void CheckIsOwn() const;

  // For messages outside the rounds: the coordinator, which only a group of several processes is
  // sure to have, and the key in it that this operation may use for `name`.
  Coordinator& coordinator() const { return *coordinator_; }
  std::string KeyFor(const std::string& name) const;
  // Removes all of this operation's keys, and those of its forks, once no process uses them.
  void RemoveKeys() const;

  // One round: every process contributes, process 0 decides, and all return its decision.
  // `phase` completes "while ..." in messages.
  //
  // Every process throws if any does. An Error of `decide` is the same everywhere; a failed
  // contribution is rethrown where it happened and is kPeer elsewhere. So is a process that is
  // later than the timeout, with warnings meanwhile. The round's keys are removed.
  //
  // The exception is a process that is interrupted, or times out, once process 0 has begun to
  // decide. It alone throws then, and the others do in their next round.
  std::string RunRound(const std::string& phase, const Contribute& contribute,
                       const Decide& decide);

  // For processes other than 0, after a round has failed: whether it is sure that process 0 never
  // calls `decide`, so that nothing which `decide` does can have happened.
  bool failed_undecided() const { return failed_undecided_; }

  // Takes part in the next round only to tell the others why this process gives up. Never waits,
  // and does nothing after a round that failed, since they know already.
  void Abort(const std::string& reason) noexcept;

 private:
  class Round;

  void SetCall(uint64_t call);

  Origin origin_;
  std::shared_ptr<Coordinator> coordinator_;
  std::shared_ptr<Membership> membership_;  // May be null.
  uint64_t call_ = 0;                       // By its count. Forks keep it.
  std::string operation_;
  std::vector<std::string> forked_from_;  // The operations of its ancestors.
  double timeout_s_ = kDefaultTimeoutSeconds;
  int rounds_ = 0;
  uint64_t forks_ = 0;
  bool failed_ = false;
  bool failed_undecided_ = false;
};

}  // namespace shardkeep
