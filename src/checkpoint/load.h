#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/contents.h"
#include "checkpoint/open.h"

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

// Equal boxes of an array, such as the distinct shards that this process's devices need. What lies
// beyond the end of the array reads as zeros.
struct Shards {
  Dims shape;
  std::vector<Dims> origins;
};

struct ArrayWanted {
  size_t leaf = 0;
  DType dtype = DType::kFloat32;
  std::shared_ptr<const Shards> shards;  // Null for the whole array.
};

// The shards of one array, each dense and aligned to 64 bytes, so that JAX adopts it with no copy.
struct LoadedArray {
  std::shared_ptr<std::byte> memory;  // Released by itself, whatever becomes of the other arrays.
  uint64_t shard_stride = 0;
  uint64_t size = 0;
};

// Allocates the arrays and reads straight into them.
std::vector<LoadedArray> LoadArrays(const Checkpoint& checkpoint,
                                    std::span<const ArrayWanted> wanted);

}  // namespace shardkeep
