#pragma once

#include "save/save.h"

namespace shardkeep {

inline constexpr int kDevicesPerProcess = 4;

// One step of a transformer with 405 billion parameters: bfloat16 weights and two float32 moments
// for each, with every layer's leaves apart. Matrices are split over all devices along the model's
// width, and vectors are replicated.
SaveInput HugeModel(int processes);

// The shards of a leaf of that model which the devices of process `rank` hold.
std::vector<Box> ShardsOfHugeModel(const Dims& shape, int rank, int processes);

}  // namespace shardkeep
