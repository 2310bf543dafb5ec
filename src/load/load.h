// What a load does around the reading of arrays: it waits for this process's own saves, starts
// again if another process replaces the checkpoint, and reports damage. The Python bindings call
// these; load/array_loader.h reads the arrays.

#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "open/attempt.h"
#include "open/open.h"
#include "tree/contents.h"

namespace shardkeep {

// OpenCheckpoint, once this process's own saves there have finished.
Checkpoint OpenForLoad(const Location& location, const OpenOptions& options = {});

// Opens the checkpoint at `location` and has `read` read it. Meanwhile another process may
// overwrite it, or delete the step that `location` led to. Then it starts again, so the last call
// of `read` has read one whole version, and what that throws is true; see open/attempt.h.
void ReadCheckpoint(const Location& location, const std::function<void(Checkpoint)>& read);

// The same with the attempt at hand, for a reader that reports damage or publishes its result.
void ReadCheckpoint(const Location& location, const OpenOptions& options,
                    const std::function<void(Checkpoint, ReadAttempt&)>& read);

// After a load that worked: logs one warning, with the repair command, if there were problems.
void WarnOfProblems(const Checkpoint& checkpoint);

// After a load that was to take everything: logs one warning if custom items were left out.
void WarnOfCustomItems(const Checkpoint& checkpoint);

// Throws kCorrupt if any of these leaves is known to be lost.
void CheckNotLost(const Checkpoint& checkpoint, std::span<const size_t> leaves);

}  // namespace shardkeep
