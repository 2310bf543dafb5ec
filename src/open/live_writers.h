// Some changes take a writer several operations, between which a healthy checkpoint looks damaged
// or absent although its version (see version.h) stays the same. These functions recognise those
// moments, so that a reader can wait for their end instead of reporting what it sees. A writer that
// is known to be dead is never waited for, and no wait lasts above a minute.

#pragma once

#include <vector>

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// Whether a live writer is halfway through one of these in `folder`, or in the step that it is an
// item of. Either way its record and its data are whole.
//   - A commit in place, between the record and the last index file.
//   - The deletion of a step file by file, between the tombstone and the removal of the record.
bool IsHalfwayCommitted(const Location& folder);

// The version at `location`, at a moment when it is not halfway committed, and is no model that is
// halfway published: one with shards but no index, or with both a single file and an index.
StoredVersion AwaitSettledVersion(const Location& location);

// Whether a live writer changes `files`, which are all that `folder` holds, within a few seconds.
// That its process runs is not enough, since the save may have ended long before.
bool IsStillBeingWritten(const Location& folder, const std::vector<FileInfo>& files);

// Whether a save to `location`, or to the step that it is an item of, has a staging folder.
bool HasSaveUnderWay(const Location& location);

// For a checkpoint whose attached files seem damaged. Waits until a save that may be replacing them
// has committed or ended.
void AwaitSaveUnderWay(const StoredVersion& version);

}  // namespace shardkeep
