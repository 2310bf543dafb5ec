// `shardkeep gc`: does for a run, from outside the job, the clean-up that a manager does after its
// saves.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/progress.h"
#include "run/run_directory.h"

namespace shardkeep {

struct GcOptions {
  Retention retention;
  StepNaming naming;
  // If there are any, as for ChooseSteps: only these may go, and they do even with no rule.
  std::vector<std::string> steps;
  bool dry_run = false;
  Progress on_progress;
};

// What was removed, or would be.
struct GcReport {
  std::vector<int64_t> deleted;
  std::vector<int64_t> kept;
  std::vector<int64_t> held;  // Those of the kept ones that only an evaluator keeps.
  std::vector<std::string> leftovers;
  std::vector<int64_t> stuck;         // Steps that no rule keeps, and that could not be deleted.
  std::vector<std::string> failures;  // A message for each of those, and for a leftover that stays.
};

// Applies `retention` to a run, and removes what dead writers left in it.
// Before it deletes a step it reads the newest one, and is kCorrupt if that is damaged.
// It goes on past what it cannot remove.
GcReport CollectGarbage(const Location& directory, const GcOptions& options);

}  // namespace shardkeep
