#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "array/cast.h"
#include "array/chunk_decoder.h"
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
    const Box& box = request.into[view].box;
    if (request.transform == nullptr) {
      grid.ForEachOverlap(box, [&](int64_t index) { touches.emplace_back(index, view); });
    } else if (const auto cover = NeededOf(Box::Whole(array.zarr.shape), box, request.transform)) {
      grid.ForEachOverlap(*cover, [&](int64_t index) {
        if (NeededOf(grid.Cell(index), box, request.transform)) touches.emplace_back(index, view);
      });
    }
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

bool CanReadInPart(const ZarrArray& zarr, const ChunkRef& stored, std::span<const DataFile> files) {
  return zarr.codecs.empty() && !zarr.inner && !HasUnusedBits(zarr.dtype) && !files.empty() &&
         !files[stored.file].crc && !files[stored.file].in_memory && stored.padding == 0 &&
         stored.length == zarr.chunk_bytes() && stored.length > kPageBytes;
}

// Has `chunk` read only the run of its bytes that holds what its views want.
void Narrow(ChunkRead& chunk, const ReadRequest& request, ReadPlan& plan) {
  const ZarrArray& zarr = request.leaf->array.zarr;
  const Box cell = zarr.grid().Cell(chunk.index);
  std::optional<Box> run;
  for (const uint32_t view : chunk.views) {
    const Box wanted = NeededOf(cell, request.into[view].box, request.transform).value();
    run = Hull(run.value_or(wanted), wanted);
  }
  if (!run) return;
  ChunkRef stored = *chunk.stored;
  const Dims strides = DenseStrides(cell.shape, ItemSize(zarr.dtype));
  bool spans_rows = false;
  for (size_t axis = 0; axis < cell.shape.size(); ++axis) {
    if (spans_rows) {
      run->origin[axis] = cell.origin[axis];
      run->shape[axis] = cell.shape[axis];
    }
    spans_rows |= run->shape[axis] > 1;
    stored.offset += (run->origin[axis] - cell.origin[axis]) * strides[axis];
  }
  stored.length = Volume(run->shape) * ItemSize(zarr.dtype);
  // The decoder skips what is not wanted of a long one.
  if (*run == cell || stored.length > ChunkDecoder::kWholeChunkBytes) return;
  const auto& [part, box] = plan.parts.emplace_back(stored, std::move(*run));
  chunk.stored = &part;
  chunk.part = &box;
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

// A long chunk is decoded a slab at a time, and the decoder skips what it can of the unwanted ones.
bool IsReadWhole(const ChunkRead& chunk, const ReadRequest& request) {
  const ZarrArray& zarr = request.leaf->array.zarr;
  if (chunk.stored->length <= ChunkDecoder::kWholeChunkBytes) return true;
  if (zarr.inner && zarr.inner->shape != zarr.chunk_shape) return false;
  if (!zarr.codecs.empty()) return true;
  const Box cell = Intersect(zarr.grid().Cell(chunk.index), Box::Whole(zarr.shape)).value();
  return std::ranges::any_of(chunk.views, [&](uint32_t view) {
    return NeededOf(cell, request.into[view].box, request.transform) == cell;
  });
}

}  // namespace

ReadPlan PlanReads(std::span<const ReadRequest> requests, const StoreTraits& traits,
                   std::span<const DataFile> files) {
  ReadPlan plan;
  std::vector<ChunkRead>& chunks = plan.chunks;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (i % 1024 == 0) CheckInterrupt();
    if (requests[i].leaf->lost.empty()) AddChunks(i, requests[i], chunks);
  }
  for (ChunkRead& chunk : chunks) {
    const ReadRequest& request = requests[chunk.request];
    if (chunk.stored != nullptr && CanReadInPart(request.leaf->array.zarr, *chunk.stored, files)) {
      Narrow(chunk, request, plan);
    }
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

std::vector<FileRange> RangesToShare(const Checkpoint& checkpoint,
                                     std::span<const ReadRequest> requests) {
  const Store& store = *checkpoint.directory.store;
  const StoreTraits traits = store.traits();
  const ReadPlan plan = PlanReads(requests, traits, checkpoint.files);
  std::vector<FileRange> ranges;
  for (const MergedRead read : plan.reads) {
    const ChunkRef* first = read.front().stored;
    if (first == nullptr || !IsReadWhole(read[0], requests[read[0].request])) continue;
    const DataFile& file = checkpoint.files[first->file];
    if (file.in_memory || !store.IsRemote((checkpoint.directory / file.path).path)) continue;
    const uint64_t end = EndOf(*read.back().stored);
    const uint64_t most =
        end - first->offset <= kMaxPieceBytes ? kMaxPieceBytes : kMaxPieceBytes / 2;
    for (uint64_t offset = first->offset; offset < end; offset += most) {
      ranges.push_back({first->file, offset, std::min(most, end - offset)});
    }
  }
  return ranges;
}

}  // namespace shardkeep
