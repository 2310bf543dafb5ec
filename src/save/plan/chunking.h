// Chooses how a save cuts an array into chunks, the equal boxes that are stored and checksummed
// separately. A shard is the box that one device holds. The caller of a save describes the shards
// with a Placement, and PlanWrites calls ChooseChunkShape.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "array/box.h"
#include "tree/tree.h"

namespace shardkeep {

// Which processes hold which part of an array that is cut into equal shards.
struct Placement {
  Dims shard_shape;
  // For each shard in C order, the numbers of the processes that hold it, ascending.
  std::vector<std::vector<int>> holders;
  // Each backend of JAX numbers the processes in its own way: the CPU's and the TPU's differ within
  // one job. So this names the numbering, and the next is this process in it. By default, ranks.
  std::string numbering;
  std::optional<int> own_number;
  // If set, the save asks for the shards a few at a time; see TransferPlan.
  std::optional<Residence> residence;
  int local_replicas = 1;  // At least so many devices of this process have each of its shards.
  // Its chunks are written shard by shard, and not in C order. For an array with no residence.
  bool goes_by_shard = false;

  // The shards that the process with this rank holds, ascending.
  std::vector<int64_t> HeldBy(int rank) const;
};

// One for each leaf. Null means that every process has the whole array.
using Placements = std::vector<std::shared_ptr<const Placement>>;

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
