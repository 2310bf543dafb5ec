#include "save/plan/chunk_assigner.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/bytes.h"

namespace shardkeep {
namespace {

bool StartsIn(const Box& shard, const Box& chunk) {
  return std::ranges::equal(shard.origin, chunk.origin, std::less_equal());
}

}  // namespace

const ChunkAssigner::HeldShards& ChunkAssigner::HeldOf(const Placement& placement) {
  const auto [held, is_new] = held_.try_emplace(&placement);
  if (!is_new) return held->second;
  for (const int64_t shard : placement.HeldBy(rank_)) {
    const std::vector<int>& holders = placement.holders[shard];
    Common& common = common_[{placement.numbering, holders}];
    common.holders = holders.size();
    common.own_place =
        std::ranges::lower_bound(holders, placement.own_number.value_or(rank_)) - holders.begin();
    held->second.emplace_back(shard, &common);
  }
  return held->second;
}

template <typename Visit>
void ChunkAssigner::ForEachHeldChunk(const ZarrArray& array, const Placement& placement,
                                     Visit visit) {
  const Grid chunks = array.grid();
  if (chunks.size() == 0) return;
  const Grid shards(array.shape, placement.shard_shape);
  for (const auto& held : HeldOf(placement)) {
    const Box shard = shards.ClippedCell(held.first);
    chunks.ForEachOverlap(shard, [&](int64_t index) {
      if (StartsIn(shard, chunks.Cell(index))) visit(index, *held.second);
    });
  }
}

void ChunkAssigner::Count(const ZarrArray& array, const Placement& placement) {
  if (processes_ == 1) return;
  const uint64_t bytes = array.chunk_bytes();
  ForEachHeldChunk(array, placement,
                   [&](int64_t /*index*/, Common& common) { common.bytes += bytes; });
}

std::vector<int64_t> ChunkAssigner::Assign(const ZarrArray& array, const Placement& placement) {
  std::vector<int64_t> own;
  if (processes_ == 1) {
    own.resize(array.grid().size());
    std::iota(own.begin(), own.end(), 0);
    return own;
  }
  const uint64_t bytes = array.chunk_bytes();
  ForEachHeldChunk(array, placement, [&](int64_t index, Common& common) {
    const uint64_t stretch = RoundUp(common.bytes, common.holders) / common.holders;
    if (common.assigned_bytes / stretch == common.own_place) own.push_back(index);
    common.assigned_bytes += bytes;
  });
  std::ranges::sort(own);
  return own;
}

}  // namespace shardkeep
