// The ways in which a step, or what a failed save left, is taken out of a run's folder. The manager
// calls these on process 0, and so does `shardkeep gc`. Each is safe to interrupt and to run again.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "commit/leftovers.h"
#include "store/location.h"

namespace shardkeep {

// Deletes a step so that it is whole for as long as it is listed, even across a power cut.
// A step that is already gone is fine. `sweep` judges the saves that may be under way in it.
void DeleteStep(const Location& step, const Sweep& sweep = {});

// Moves a step to the free name `to`, whose parent exists. Where it cannot be renamed, it is copied
// and then deleted.
void MoveStep(const Location& step, const Location& to);

// Moves a step, whole, to a name beside it that is no step's and starts with `label`.
Location SetAside(const Location& step, std::string_view label);

// Removes what dead writers and interrupted deletions left in `run`, and returns the names.
// It never touches a live writer's files, nor a folder that might be somebody's checkpoint.
std::vector<std::string> RemoveLeftovers(const Location& run, const Sweep& sweep = {});

// Frees the name `step` for a save, if what has it is not a committed step.
void ClearTheWay(const Location& step);

}  // namespace shardkeep
