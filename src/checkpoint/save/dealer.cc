#include "checkpoint/save/dealer.h"

#include <algorithm>
#include <numeric>

namespace shardkeep {
namespace {

bool StartsIn(const Box& shard, const Box& chunk) {
  return std::ranges::equal(shard.origin, chunk.origin, std::less_equal());
}

}  // namespace

const Dealer::HeldShards& Dealer::HeldOf(const Placement& placement) {
  const auto [held, is_new] = held_.try_emplace(&placement);
  for (int64_t shard = 0; is_new && shard < std::ssize(placement.holders); ++shard) {
    const std::vector<int>& holders = placement.holders[shard];
    if (!std::ranges::binary_search(holders, rank_)) continue;
    Circle& circle = circles_[holders];
    if (circle.empty()) {
      for (const int rank : holders) circle.emplace(0, rank);
    }
    held->second.emplace_back(shard, &circle);
  }
  return held->second;
}

std::vector<int64_t> Dealer::Deal(const ZarrArray& array, const Placement& placement) {
  std::vector<int64_t> own;
  const Grid chunks = array.grid();
  if (chunks.size() == 0 || processes_ == 1) {
    own.resize(chunks.size());
    std::iota(own.begin(), own.end(), 0);
    return own;
  }
  const Grid shards(array.shape, placement.shard_shape);
  const uint64_t bytes = array.chunk_bytes();
  for (const auto& held : HeldOf(placement)) {
    const Box shard = shards.ClippedCell(held.first);
    Circle& circle = *held.second;
    chunks.ForEachOverlap(shard, [&](int64_t index) {
      if (!StartsIn(shard, chunks.Cell(index))) return;
      const auto [given_bytes, owner] = circle.top();
      circle.pop();
      circle.emplace(given_bytes + bytes, owner);
      if (owner == rank_) own.push_back(index);
    });
  }
  std::ranges::sort(own);
  return own;
}

}  // namespace shardkeep
