// Recognises a folder in which a first save is under way, or was cut off, where saves write under
// the final name. The listing of steps, opening and clean-up all ask here, so that they agree.

#pragma once

#include "store/location.h"

namespace shardkeep {

// Whether `folder` has the claim of a save that found no checkpoint there, and nothing that commits
// one. A record that is cut short commits nothing: some mounts show one while it is being made.
bool HoldsUnfinishedSave(const Location& folder);

}  // namespace shardkeep
