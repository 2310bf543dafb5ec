#include "save/plan/chunking.h"

#include <algorithm>
#include <numeric>

#include "base/bytes.h"

namespace shardkeep {
namespace {

// Below this, the cost of a chunk outweighs the cost of its bytes.
constexpr uint64_t kSmallChunkBytes = 64 * kKiB;
// Small shards are merged up to this, which a resharded read can still afford to fetch whole.
constexpr uint64_t kMergedChunkBytes = 256 * kKiB;
// With more shards than this, the size of the index matters more than reading each in place.
constexpr size_t kManyShards = 256;

// Ascending.
std::vector<int64_t> Divisors(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t d = 1; d <= number / d; ++d) {
    if (number % d != 0) continue;
    divisors.push_back(d);
    if (d != number / d) divisors.push_back(number / d);
  }
  std::ranges::sort(divisors);
  return divisors;
}

// The largest regular block of shards that all have the same holders.
Dims BlockWithSameHolders(const Dims& shape, const Placement& placement) {
  const Grid shards(shape, placement.shard_shape);
  Dims block = shards.counts();
  for (int64_t index = 0; index < shards.size(); ++index) {
    if (placement.holders[index] == placement.holders[0]) continue;
    const Dims position = shards.Position(index);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const int64_t step : {-1, 1}) {
        Dims next = position;
        next[axis] += step;
        if (next[axis] < 0 || next[axis] == shards.counts()[axis]) continue;
        if (placement.holders[shards.IndexAt(next)] == placement.holders[index]) continue;
        block[axis] = std::gcd(block[axis], std::max(position[axis], next[axis]));
      }
    }
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) block[axis] *= placement.shard_shape[axis];
  return block;
}

Dims Merged(Dims chunk, const Dims& block, int64_t max_elements) {
  for (size_t axis = chunk.size(); axis-- > 0;) {
    const std::vector<int64_t> factors = Divisors(block[axis] / chunk[axis]);
    chunk[axis] *= *(std::ranges::upper_bound(factors, max_elements / Volume(chunk)) - 1);
  }
  return chunk;
}

Dims Cut(Dims chunk, const Dims& block, const Dims& shape, int64_t max_elements,
         int64_t small_elements) {
  for (size_t axis = 0; axis < chunk.size() && Volume(chunk) > max_elements; ++axis) {
    const int64_t slice = Volume(chunk) / chunk[axis];
    const int64_t wanted = std::max<int64_t>(max_elements / slice, 1);
    const std::vector<int64_t> divisors = Divisors(chunk[axis]);
    const auto above = std::ranges::upper_bound(divisors, wanted);
    const int64_t below = *(above - 1);
    const bool may_straddle = block[axis] == shape[axis];
    if (4 * below >= wanted || (!may_straddle && below * slice >= small_elements / 4)) {
      chunk[axis] = below;
    } else if (may_straddle) {
      const int64_t pieces = (shape[axis] + wanted - 1) / wanted;
      chunk[axis] = (shape[axis] + pieces - 1) / pieces;
    } else {
      chunk[axis] = *above;  // Too large still, unless a later axis can be cut.
    }
  }
  return chunk;
}

}  // namespace

std::vector<int64_t> Placement::HeldBy(int rank) const {
  std::vector<int64_t> held;
  for (int64_t shard = 0; shard < std::ssize(holders); ++shard) {
    if (std::ranges::binary_search(holders[shard], own_number.value_or(rank)))
      held.push_back(shard);
  }
  return held;
}

Dims ChooseChunkShape(const Dims& shape, size_t item_size, const Placement& placement,
                      uint64_t max_bytes) {
  // NOLINTNEXTLINE(modernize-return-braced-init-list)
  if (Volume(shape) == 0) return Dims(shape.size(), 1);
  const Dims block = BlockWithSameHolders(shape, placement);
  const uint64_t share_bytes = Volume(block) * item_size / placement.holders[0].size();
  max_bytes = std::min(max_bytes, std::max(share_bytes, kSmallChunkBytes));

  const auto elements = [&](uint64_t bytes) {
    return static_cast<int64_t>(std::max<uint64_t>(std::min(bytes, max_bytes) / item_size, 1));
  };
  const Dims& shard = placement.shard_shape;
  if (placement.holders.size() > kManyShards && Volume(shard) < elements(max_bytes)) {
    return Merged(shard, block, elements(max_bytes));
  }
  if (Volume(shard) < elements(kSmallChunkBytes)) {
    return Merged(shard, block, elements(kMergedChunkBytes));
  }
  return Cut(shard, block, shape, elements(max_bytes), elements(kSmallChunkBytes));
}

}  // namespace shardkeep
