// An evaluator's view of a run that a trainer is writing: each step in turn, held against retention
// while it is in use, until the run has finished.
//
//   while (const auto step = follower.Next(timeout_s)) Evaluate(*step);

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/forks.h"
#include "group/group.h"
#include "run/holds.h"
#include "run/run_directory.h"

namespace shardkeep {

// Process 0 of the group looks and holds for all. Not thread-safe.
class RunFollower {
 public:
  // It passes over the steps up to `after`.
  RunFollower(RunDirectory run, int64_t after, Group group);

  // Collective. Lets go of the last step, and returns the oldest that it has not returned yet.
  // Nothing once the run has finished, or, with a warning, if no step comes within `timeout_s`.
  std::optional<int64_t> Next(double timeout_s);

  // Lets go of the last step. It needs no other process.
  void Release();

 private:
  std::string Look();
  void ForgetStepsSavedAgain();
  bool TryToHold(int64_t step);

  Origin origin_;
  RunDirectory run_;
  int64_t after_;
  Group group_;
  std::map<int64_t, StoredVersion> returned_;
  std::set<int64_t> waiting_;  // Listed, and not returned yet.
  std::optional<StepHold> hold_;
  bool has_warned_of_hold_ = false;
};

// How long a reader that waits for steps pauses between two listings.
double StepPollSeconds(const Store& store);

}  // namespace shardkeep
