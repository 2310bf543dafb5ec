#include <algorithm>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "load/read.h"

namespace shardkeep {
namespace {

const ChunkRef* FindChunk(const Array& array, int64_t index) {
  const auto found = std::ranges::lower_bound(array.chunks, index, {}, &ChunkRef::index);
  return found != array.chunks.end() && found->index == index ? &*found : nullptr;
}

void AddChunks(size_t number, const ReadRequest& request, std::vector<ChunkRead>& chunks) {
  const Array& array = request.leaf->array;
  const Grid grid = array.zarr.grid();
  if (request.visit) {
    for (int64_t index = 0; index < grid.size(); ++index) {
      chunks.push_back({number, index, FindChunk(array, index)});
    }
    return;
  }
  std::vector<std::pair<int64_t, uint32_t>> touches;
  for (uint32_t view = 0; view < request.into.size(); ++view) {
    grid.ForEachOverlap(request.into[view].box,
                        [&](int64_t index) { touches.emplace_back(index, view); });
  }
  std::ranges::sort(touches);
  int64_t last = -1;
  for (const auto& [index, view] : touches) {
    if (std::exchange(last, index) != index) {
      chunks.push_back({number, index, FindChunk(array, index)});
    }
    chunks.back().views.push_back(view);
  }
}

// Whether `next` is best fetched in one read with the chunks from `first` to `last`.
bool Joins(const ChunkRef* first, const ChunkRef* last, const ChunkRef* next,
           const StoreTraits& traits) {
  if (first == nullptr || next == nullptr || next->file != first->file) return false;
  const uint64_t end = last->offset + last->length + last->padding;
  // The slack lets a whole number of round-sized chunks fit, with their checksums and padding.
  const uint64_t most = traits.read_bytes + traits.read_bytes / 16;
  return next->offset >= end && next->offset - end <= traits.read_gap_bytes &&
         next->offset + next->length - first->offset <= most;
}

}  // namespace

ReadPlan PlanReads(std::span<const ReadRequest> requests, const StoreTraits& traits) {
  ReadPlan plan;
  std::vector<ChunkRead>& chunks = plan.chunks;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (i % 1024 == 0) CheckInterrupt();
    if (requests[i].leaf->lost.empty()) AddChunks(i, requests[i], chunks);
  }
  std::ranges::sort(chunks, {}, [](const ChunkRead& chunk) {
    const ChunkRef* stored = chunk.stored;
    return stored != nullptr ? std::pair<int64_t, uint64_t>(stored->file, stored->offset)
                             : std::pair<int64_t, uint64_t>(-1, 0);
  });
  for (const ChunkRead& chunk : chunks) {
    if (chunk.stored != nullptr) plan.stored_bytes += chunk.stored->length;
    MergedRead* run = plan.reads.empty() ? nullptr : &plan.reads.back();
    if (run != nullptr && Joins(run->front().stored, run->back().stored, chunk.stored, traits)) {
      *run = {run->data(), run->size() + 1};
    } else {
      plan.reads.emplace_back(&chunk, 1);
    }
  }
  return plan;
}

}  // namespace shardkeep
