#pragma once

#include <cstdint>
#include <vector>

#include "array/box.h"

namespace shardkeep {

// Which processes hold which part of an array that is cut into equal shards.
struct Placement {
  Dims shard_shape;
  // For each shard in C order, the ranks that hold it, ascending.
  std::vector<std::vector<int>> holders;

  bool operator==(const Placement&) const = default;
};

// A chunk shape such that every chunk lies wholly with each holder of its first element.
//
// Large shards are cut along their leading axes into chunks of at most `max_bytes`, so that a chunk
// is one run of its shard's memory. Small shards with the same holders share a chunk. Data that
// several processes hold is cut finely enough to be shared out among them.
//
// Only a shard that must be cut evenly and has no usable divisor, such as one whose length is a
// large prime, gives chunks above `max_bytes`.
Dims ChooseChunkShape(const Dims& shape, size_t item_size, const Placement& placement,
                      uint64_t max_bytes);

}  // namespace shardkeep
