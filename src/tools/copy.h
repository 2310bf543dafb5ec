#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/save/save.h"
#include "tools/progress.h"
#include "tools/window_reader.h"

namespace shardkeep {

// A new checkpoint whose arrays come from opened ones.
struct CopyInput {
  // As for Save. Each array has the dtype and the shape of its source.
  Contents contents;
  std::vector<ArraySource> sources;  // For each leaf; only those of arrays are used.

  // Adds a leaf of `checkpoint` as it is. The result can be given another path.
  Leaf& Add(const Checkpoint& checkpoint, const Leaf& leaf);
};

struct CopyOptions {
  SaveOptions save;
  uint64_t window_bytes = 32 * kMiB;
  Progress on_progress;
};

// Saves `input` in bounded memory. Like any save, it leaves the whole checkpoint or none.
void CopyLeaves(const Location& destination, CopyInput input, const CopyOptions& options);

// kInvalid if a save to `destination` would put files into `source`, or replace it.
void CheckApart(const Location& source, const Location& destination);

}  // namespace shardkeep
