#include "tree/cost.h"

#include <algorithm>

#include "base/json.h"

namespace shardkeep {
namespace {

// A Leaf, in a vector that doubles as it grows.
constexpr uint64_t kLeafCost = 2 * sizeof(Leaf);
// Each leaf repeats the keys above it.
constexpr uint64_t kKeyCost = 96;
// A key that the leaf before does not share has a row in a listing, with a guide for each level.
constexpr uint64_t kRowCost = 384;
constexpr uint64_t kGuideCost = 16;
// Python makes a class for a named tuple that it does not know.
constexpr uint64_t kFieldCost = 4 * kKiB;
// For each byte of a key that Python parses, unless it is as short as a 64-bit integer.
constexpr uint64_t kLiteralCost = 256;
constexpr size_t kShortLiteralBytes = 20;
// Orbax's index repeats an array's name for each chunk. kChunkCost stands for a name up to this.
constexpr uint64_t kUsualNameBytes = 256;
// Orbax's _sharding repeats this many devices at most for each array, as `{"id":123},`.
constexpr size_t kListedDevices = 256;
constexpr uint64_t kListedDeviceCost = 16;

uint64_t CostOfNames(const std::vector<std::string>& names) {
  uint64_t cost = sizeof(std::vector<std::string>);
  for (const std::string& name : names) cost += sizeof(std::string) + name.size();
  return cost;
}

}  // namespace

uint64_t CostOfPath(const Path& path, const Path& before) {
  const size_t shared = std::ranges::mismatch(path, before).in1 - path.begin();
  uint64_t cost = kLeafCost;
  for (size_t depth = 0; depth < path.size(); ++depth) {
    const Key& key = path[depth];
    const size_t size = key.text().size();
    const bool is_parsed = key.type() != KeyType::kString && size > kShortLiteralBytes;
    cost += kKeyCost + size * (is_parsed ? kLiteralCost : 1);
    if (depth < shared) continue;
    cost += kRowCost + kGuideCost * depth;
    if (key.parent().kind == ContainerKind::kNamedTuple) cost += kFieldCost;
  }
  return cost;
}

uint64_t CostOfValue(const Leaf& leaf) {
  if (leaf.kind == LeafKind::kJson) return CostOfJson(leaf.text);
  if (leaf.kind == LeafKind::kEmpty && leaf.empty.kind == ContainerKind::kNamedTuple) {
    return kFieldCost;
  }
  const Array& array = leaf.array;
  uint64_t name_bytes = 0;
  for (const Key& key : leaf.path) name_bytes += key.text().size();
  return 2 * sizeof(int64_t) * array.zarr.shape.size() + sizeof(Codec) * array.zarr.codecs.size() +
         array.chunks.size() * (name_bytes - std::min(name_bytes, kUsualNameBytes)) +
         (array.sharding ? CostOfUsing(*array.sharding) : 0);
}

uint64_t CostOfSharding(const Sharding& sharding) {
  return kEntryCost + CostOfUsing(sharding) + 2 * sizeof(int64_t) * sharding.device_ids.size();
}

uint64_t CostOfUsing(const Sharding& sharding) {
  uint64_t cost = CostOfNames(sharding.axis_names) + CostOfNames(sharding.axis_types) +
                  sharding.device.size() + sharding.memory_kind.size();
  for (const std::vector<std::string>& axes : sharding.spec) cost += CostOfNames(axes);
  const size_t devices = sharding.device_ids.size();
  return cost + (devices <= kListedDevices ? kListedDeviceCost * devices : 0);
}

}  // namespace shardkeep
