#pragma once

#include <string>

#include "tools/repair/in_place_repair.h"
#include "tree/contents.h"

namespace shardkeep {

// Adds the stages for a tree or a step that Orbax wrote, and that has lost nothing.
// Returns the folder of one item of a step, or "" for a tree.
std::string PlanOrbaxMend(const Checkpoint& checkpoint, Mend& mend);

}  // namespace shardkeep
