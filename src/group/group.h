// Agreement between the processes of a job. A save is a series of rounds: in each, every process
// contributes a message, process 0 makes a decision from them, and all receive that decision or all
// throw. Every process must run the same rounds in the same order. group.cc has the protocol.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "group/coordinator.h"

namespace shardkeep {

// How long a round waits for a late process, unless the caller gives a `timeout`.
inline constexpr double kDefaultTimeoutSeconds = 600;

// The processes that carry out one operation together, in rounds that process 0 decides.
// With no coordinator it is this process alone. Not thread-safe.
class Group {
 public:
  using Contribute = std::function<std::string()>;
  using Decide = std::function<std::string(std::vector<std::string> by_rank)>;

  Group() = default;
  // `operation` is the same on every process, and is never used for another group.
  Group(std::shared_ptr<Coordinator> coordinator, std::string operation, double timeout_s);

  int rank() const { return coordinator_ ? coordinator_->rank() : 0; }
  int size() const { return coordinator_ ? coordinator_->size() : 1; }

  // The same processes, for another operation, which may run at the same time as this one's rounds.
  Group Fork();

  // For messages outside the rounds: the coordinator, which only a group of several processes is
  // sure to have, and the key in it that this operation may use for `name`.
  Coordinator& coordinator() const { return *coordinator_; }
  std::string KeyFor(const std::string& name) const;
  // Removes all of this operation's keys, once no process uses them.
  void RemoveKeys() const;

  // One round: every process contributes, process 0 decides, and all return its decision.
  // `phase` completes "while ..." in messages.
  //
  // Every process throws if any does. An Error of `decide` is the same everywhere; a failed
  // contribution is rethrown where it happened and is kPeer elsewhere. So is a process that is
  // later than the timeout, with warnings meanwhile. The round's keys are removed.
  std::string RunRound(const std::string& phase, const Contribute& contribute,
                       const Decide& decide);

  // For processes other than 0, after a round has failed: whether process 0 reported that it never
  // called `decide`, so that nothing which `decide` does can have happened.
  bool failed_undecided() const { return failed_undecided_; }

  // Takes part in the next round only to tell the others why this process gives up. Never waits,
  // and does nothing after a round that failed, since they know already.
  void Abort(const std::string& reason) noexcept;

 private:
  class Round;

  std::shared_ptr<Coordinator> coordinator_;
  std::string operation_;
  double timeout_s_ = kDefaultTimeoutSeconds;
  int rounds_ = 0;
  int forks_ = 0;
  bool failed_ = false;
  bool failed_undecided_ = false;
};

}  // namespace shardkeep
