// Finds the newest checkpoint that every process can load, falling back past damaged ones.
// Manager::Resume calls it as a job starts, with a function that does the loading. resume.cc has
// the protocol, step by step.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "group/group.h"
#include "run/run_directory.h"
#include "run/step_choice.h"
#include "tier/survey.h"

namespace shardkeep {

// Loads a step. Returns what is wrong with it if it is damaged, and throws for any other failure.
using TryLoad = std::function<std::optional<std::string>(const Location& step)>;

// What a resume is to take other than the newest intact step.
struct ResumeWishes {
  // This step and no other. With `find_non_finite`, the newest finite one up to it.
  std::optional<StepChoice> step;
  Retention ranking;  // As for ChooseStep.
  // If set, it is called before a step is loaded, and says which values are not finite, if any.
  TryLoad find_non_finite;
  // For a run with a local tier: on process 0 the steps there, and on all how to open one.
  std::vector<LocalStep> local_steps;
  std::function<Location(const LocalStep&)> open_local;
};

// Collective. Has every process try the steps of `run`, newest first, until all have loaded the
// same one. With `may_move`, the steps after it are then set aside, so that they can be saved anew.
// Nothing if the run has no step; kCorrupt, with nothing moved, if every step is damaged.
std::optional<int64_t> ResumeNewest(RunDirectory& run, Group& group, bool may_move,
                                    const TryLoad& try_load, const ResumeWishes& wishes = {});

// Collective. Loads `source`, a checkpoint or the newest intact step of a run, and moves nothing.
// Returns its number, if it is named as a step. kNotFound if there is nothing to load.
std::optional<int64_t> LoadStartingPoint(const Location& source, Group& group,
                                         const TryLoad& try_load, const TryLoad& find_non_finite);

// The same for checkpoints that another tool keeps in `folder`, of which none is moved. Process 0's
// `names` count, and the newest is last. Returns whether there was any.
bool LoadNewestOf(const Location& folder, const std::vector<std::string>& names, Group& group,
                  const TryLoad& try_load);

}  // namespace shardkeep
