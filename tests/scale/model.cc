#include "model.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace shardkeep {
namespace {

constexpr int kLayers = 126;
constexpr int64_t kWidth = 16384;
constexpr int64_t kHidden = 53248;
constexpr int64_t kKeyWidth = 1024;
constexpr int64_t kVocabulary = 128256;

using Names = std::vector<std::string>;

std::vector<std::pair<Names, Dims>> Parameters() {
  std::vector<std::pair<Names, Dims>> all = {{{"embedding"}, {kVocabulary, kWidth}},
                                             {{"final_norm", "scale"}, {kWidth}},
                                             {{"logits", "kernel"}, {kWidth, kVocabulary}}};
  for (int number = 0; number < kLayers; ++number) {
    const std::string layer = "layer_" + std::to_string(number);
    all.insert(all.end(), {{{layer, "attention_norm", "scale"}, {kWidth}},
                           {{layer, "attention", "query"}, {kWidth, kWidth}},
                           {{layer, "attention", "key"}, {kWidth, kKeyWidth}},
                           {{layer, "attention", "value"}, {kWidth, kKeyWidth}},
                           {{layer, "attention", "out"}, {kWidth, kWidth}},
                           {{layer, "mlp_norm", "scale"}, {kWidth}},
                           {{layer, "mlp", "gate"}, {kWidth, kHidden}},
                           {{layer, "mlp", "up"}, {kWidth, kHidden}},
                           {{layer, "mlp", "down"}, {kHidden, kWidth}}});
  }
  return all;
}

size_t SplitAxis(const Dims& shape) { return shape[0] == kWidth ? 0 : 1; }

std::shared_ptr<const Placement> PlacementOf(const Dims& shape, int processes) {
  Placement placement{shape};
  if (shape.size() == 1) {
    std::vector<int>& all = placement.holders.emplace_back(processes);
    std::iota(all.begin(), all.end(), 0);
  } else {
    const int devices = processes * kDevicesPerProcess;
    placement.shard_shape[SplitAxis(shape)] /= devices;
    for (int device = 0; device < devices; ++device) {
      placement.holders.push_back({device / kDevicesPerProcess});
    }
  }
  return std::make_shared<const Placement>(std::move(placement));
}

std::shared_ptr<const Sharding> ShardingOf(const Dims& shape, int processes) {
  const int64_t devices = int64_t{processes} * kDevicesPerProcess;
  Sharding sharding{{devices}, {"fsdp"}, {"Auto"}, Dims(devices)};
  std::iota(sharding.device_ids.begin(), sharding.device_ids.end(), 0);
  if (shape.size() > 1) {
    sharding.spec.resize(SplitAxis(shape));
    sharding.spec.push_back({"fsdp"});
  }
  return std::make_shared<const Sharding>(std::move(sharding));
}

}  // namespace

SaveInput HugeModel(int processes) {
  SaveInput input;
  input.contents.has_items = true;
  std::map<Dims, std::shared_ptr<const Placement>> placements;
  std::map<Dims, std::shared_ptr<const Sharding>> shardings;
  for (const std::string part : {"params", "mu", "nu"}) {
    for (const auto& [names, shape] : Parameters()) {
      if (!placements.contains(shape)) {
        placements[shape] = PlacementOf(shape, processes);
        shardings[shape] = ShardingOf(shape, processes);
      }
      Leaf leaf{.path = {Key("default"), Key(part)}, .kind = LeafKind::kArray};
      for (const std::string& name : names) leaf.path.emplace_back(name);
      leaf.array.zarr.dtype = part == "params" ? DType::kBfloat16 : DType::kFloat32;
      leaf.array.zarr.shape = shape;
      leaf.array.form = ArrayForm::kJax;
      leaf.array.sharding = shardings[shape];
      input.contents.leaves.push_back(std::move(leaf));
      input.placements.push_back(placements[shape]);
    }
  }
  return input;
}

std::vector<Box> ShardsOfHugeModel(const Dims& shape, int rank, int processes) {
  if (shape.size() == 1) return {Box::Whole(shape)};
  const size_t axis = SplitAxis(shape);
  std::vector<Box> shards(kDevicesPerProcess, Box::Whole(shape));
  for (int device = 0; device < kDevicesPerProcess; ++device) {
    Box& shard = shards[device];
    shard.shape[axis] /= int64_t{processes} * kDevicesPerProcess;
    shard.origin[axis] = shard.shape[axis] * (rank * kDevicesPerProcess + device);
  }
  return shards;
}

}  // namespace shardkeep
