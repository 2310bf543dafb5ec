// What programs written for Orbax do with a checkpoint's folder as a whole, outside a save or a
// load.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "orbax_extras/extensions.h"
#include "store/location.h"

namespace shardkeep {

// Whether each name in `folder` is itself a folder. Nothing if `folder` is not one. It first waits
// for this process's pending saves there.
std::optional<std::map<std::string, bool>> ListFolder(const Location& folder);

// Whether `folder` is one whose save has ended. That takes a commit marker or a record if
// `needs_marker`, and where folders cannot be renamed.
bool IsFinished(const Location& folder, bool needs_marker);

// Deletes a step, or moves it into `trash`, which is in the same store, with the time in its name.
void DiscardStep(const Location& step, const std::optional<Location>& trash);

// Makes `to`, in the same store, a copy of `step` that outlives it; of hard links, if it can.
// kNotFound if the step has been deleted meanwhile. It replaces an earlier copy.
void SnapshotStep(const Location& step, const Location& to);

// Commits at `out` a checkpoint with the leaves of all `parts`, which are checkpoints of ours in
// the same store, with one style. Their data files are linked. kMismatch if two have the same leaf.
void MergeParts(const std::vector<Location>& parts, const Location& out, std::string metadata,
                const OrbaxSaveOptions& options);

}  // namespace shardkeep
