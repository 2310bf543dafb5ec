#pragma once

#include <cstddef>
#include <span>

#include "open/open.h"
#include "tree/contents.h"

namespace shardkeep {

// OpenCheckpoint, once this process's own saves there have finished. It takes no overwrite by
// another process for a fault.
Checkpoint OpenForLoad(const Location& location, const OpenOptions& options = {});

// After a load that worked: logs one warning, with the repair command, if there were faults.
void WarnOfFaults(const Checkpoint& checkpoint);

// After a load that was to take everything: logs one warning if custom items were left out.
void WarnOfCustomItems(const Checkpoint& checkpoint);

// Throws kCorrupt if any of these leaves is known to be lost.
void CheckNotLost(const Checkpoint& checkpoint, std::span<const size_t> leaves);

// Whether `location` now holds another checkpoint than `opened`, so that a failed read only means
// that it was overwritten, or its step deleted, meanwhile.
bool WasReplaced(const Location& location, const Checkpoint& opened);

}  // namespace shardkeep
