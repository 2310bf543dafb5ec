// The first stage of ReadArrays: finds the chunks that the requests touch, and merges neighbours in
// a file into larger reads. It does no I/O.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "load/read.h"

namespace shardkeep {

// One chunk to decode, for all the views of a request that it touches.
struct ChunkRead {
  size_t request = 0;
  int64_t index = 0;
  const ChunkRef* stored = nullptr;  // Null for a chunk that reads as the fill value.
  std::vector<uint32_t> views;
};

// Chunks that lie close together in one file, in order, and are fetched with one read; or a single
// chunk that is not stored, or is too large to fetch at once.
using MergedRead = std::span<const ChunkRead>;

// Which bytes go where. The reads point into `chunks`.
struct ReadPlan {
  std::vector<ChunkRead> chunks;
  std::vector<MergedRead> reads;
  uint64_t stored_bytes = 0;
};

// Leaves that are lost are left out.
ReadPlan PlanReads(std::span<const ReadRequest> requests, const StoreTraits& traits);

}  // namespace shardkeep
