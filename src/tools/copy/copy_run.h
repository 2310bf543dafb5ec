// `shardkeep copy`: copies chosen steps of a run, or one checkpoint, file by file to any storage.
// Unlike `convert` it changes no byte, so it takes what any writer wrote, with its other files. The
// command and the Python bindings call CopyRun.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/progress.h"
#include "store/location.h"

namespace shardkeep {

struct CopyRunOptions {
  std::vector<std::string> steps;  // As for ChooseSteps. Empty for all of a run, or a checkpoint.
  Progress on_progress;
};

struct CopiedBytes {
  uint64_t sent = 0;
  uint64_t shared = 0;  // With the step before in the copy, by a link or a copy on the server.
};

struct CopyReport {
  Location source;
  Location destination;
  bool is_run = false;
  // One checkpoint counts as the step 0.
  std::vector<int64_t> copied;
  std::vector<int64_t> present;  // They were there already.
  std::vector<int64_t> deleted;  // From the source, before their turn.
  CopiedBytes bytes;
};

// Each step appears whole and checked, or not at all. Calling it again goes on where it stopped.
// kExists if the destination has another checkpoint under a step's name, and kCorrupt for a damaged
// source; both come only once the other steps have been copied.
CopyReport CopyRun(const Location& source, const Location& destination,
                   const CopyRunOptions& options);

}  // namespace shardkeep
