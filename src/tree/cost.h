// What the parts of a tree cost a Budget (see base/budget.h), in every format. A cost covers what
// loads and tools later make of the part as well, such as its row in a listing and its objects in
// Python, so that whatever opens can also be shown. The figures are rounded from sizes in memory.

#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "tree/tree.h"

namespace shardkeep {

inline constexpr uint64_t kChunkCost = sizeof(ChunkRef);
// An entry in a list of files, shardings or items, and the request or message that it may cause.
inline constexpr uint64_t kEntryCost = kKiB;

// Of a leaf at `path` that follows one at `before`, apart from its value.
uint64_t CostOfPath(const Path& path, const Path& before);

// Of the value of a leaf, apart from its text and the list of its chunks.
uint64_t CostOfValue(const Leaf& leaf);

// Of a sharding itself, and of each array's use of it.
uint64_t CostOfSharding(const Sharding& sharding);
uint64_t CostOfUsing(const Sharding& sharding);

}  // namespace shardkeep
