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

namespace shardkeep {

// Loads a step. Returns what is wrong with it if it is damaged, and throws for any other failure.
using TryLoad = std::function<std::optional<std::string>(const Location& step)>;

// Collective. Has every process try the steps of `run`, newest first, until all have loaded the
// same one. With `may_move`, the damaged steps after it are then set aside.
// Nothing if the run has no step; kCorrupt, with nothing moved, if every step is damaged.
std::optional<int64_t> ResumeNewest(RunDirectory& run, Group& group, bool may_move,
                                    const TryLoad& try_load);

// The same for checkpoints that another tool keeps in `folder`, of which none is moved. Process 0's
// `names` count, and the newest is last. Returns whether there was any.
bool LoadNewestOf(const Location& folder, const std::vector<std::string>& names, Group& group,
                  const TryLoad& try_load);

}  // namespace shardkeep
