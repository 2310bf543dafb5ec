// Copies one opened checkpoint, of any format, file by file. CopyRun calls it for each step, and
// checkpoint_copy.cc has the protocol.

#pragma once

#include <optional>

#include "open/attempt.h"
#include "tools/copy/copy_run.h"
#include "tree/contents.h"

namespace shardkeep {

// The step before, in the destination, with which an incremental step can share files.
struct CopyBase {
  std::optional<Location> location;
  bool is_checked = false;  // It has just been read in full.
};

// False if `destination` has this very checkpoint already, and kExists if it has anything else.
// kCorrupt if `source` is damaged. It publishes nothing unless `attempt` confirms the source.
bool CopyCheckpoint(Checkpoint source, const Location& destination, const CopyBase& base,
                    ReadAttempt& attempt, const Progress& on_progress, CopiedBytes& bytes);

}  // namespace shardkeep
