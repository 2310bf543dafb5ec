#include "tools/window_reader.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "array/chunk_decoder.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "checkpoint/read.h"

namespace shardkeep {
namespace {

// Each holds a chunk or two, so memory must not follow the number of cores.
constexpr int kMaxReadThreads = 8;

DType DTypeOf(const WindowPart& part) {
  return part.dtype.value_or(part.source.leaf->array.zarr.dtype);
}

// Positions compare as they are ordered in memory.
Dims LastElement(const Box& box) {
  Dims last = box.origin;
  for (size_t axis = 0; axis < last.size(); ++axis) last[axis] += box.shape[axis] - 1;
  return last;
}

}  // namespace

// Decodes one chunk on a thread of its own, which hands over a slab and waits for it to be used up.
class WindowReader::PausedChunk {
 public:
  PausedChunk(const ArraySource& source, int64_t index)
      : cell_(source.leaf->array.zarr.grid().ClippedCell(index)),
        leaf_{.path = source.leaf->path,
              .kind = LeafKind::kArray,
              .array = {source.leaf->array.zarr}} {
    leaf_.array.zarr.shape = cell_.shape;
    leaf_.array.chunks = {source.leaf->array.chunks[index]};
    leaf_.array.chunks[0].index = 0;
    thread_.Submit([this, &checkpoint = *source.checkpoint] { Decode(checkpoint); });
  }

  // Fills the part of `into` that is in this chunk. Returns whether that reached the chunk's end.
  bool Fill(const View& into, DType dtype) {
    const Box wanted = Intersect(cell_, into.box).value_or(cell_);
    while (const std::optional<ConstView> slab = Current()) {
      if (const std::optional<Box> common = Intersect(slab->box, wanted)) {
        CastRegion(*common, *slab, leaf_.array.zarr.dtype, into, dtype);
      }
      if (LastElement(slab->box) >= LastElement(wanted)) break;
      Advance();
    }
    return LastElement(wanted) == LastElement(cell_);
  }

  // The checksum comes last.
  void Finish() {
    while (Current()) Advance();
  }

 private:
  void Decode(const Checkpoint& checkpoint) {
    const ReadRequest request{.leaf = &leaf_,
                              .dtype = leaf_.array.zarr.dtype,
                              .visit = [this](const ConstView& slab) { HandOver(slab); }};
    std::exception_ptr failure;
    try {
      ReadArrays(checkpoint, {&request, 1});
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    failure_ = failure;
    ended_ = true;
    changed_.notify_all();
  }

  void HandOver(ConstView slab) {
    for (size_t axis = 0; axis < cell_.origin.size(); ++axis)
      slab.box.origin[axis] += cell_.origin[axis];
    std::unique_lock lock(mutex_);
    slab_ = std::move(slab);
    changed_.notify_all();
    WaitUntil(changed_, lock, [&] { return !slab_; });
  }

  // Valid until Advance. Nothing after the last slab.
  std::optional<ConstView> Current() {
    CheckInterrupt();
    std::unique_lock lock(mutex_);
    WaitUntil(changed_, lock, [&] { return slab_ || ended_; });
    if (failure_) std::rethrow_exception(failure_);
    return slab_;
  }

  void Advance() {
    const std::lock_guard lock(mutex_);
    slab_.reset();
    changed_.notify_all();
  }

  Box cell_;
  Leaf leaf_;  // The chunk as an array of its own.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<ConstView> slab_;
  bool ended_ = false;
  std::exception_ptr failure_;
  ThreadPool thread_{1};  // Last, so that it stops first.
};

WindowReader::WindowReader(uint64_t window_bytes, uint64_t max_paused)
    : window_bytes_(window_bytes), max_paused_(max_paused) {}

WindowReader::~WindowReader() = default;

bool WindowReader::IsWorthPausing(const Array& array) const {
  const ZarrArray& zarr = array.zarr;
  // Several inner chunks can be read one by one, and do not come in C order.
  if (zarr.chunk_bytes() <= ChunkDecoder::kWholeChunkBytes || zarr.bytes() == 0 ||
      (zarr.inner && zarr.inner->shape != zarr.chunk_shape)) {
    return false;
  }
  // Windows go through the chunks side by side from the first axis along which a chunk extends.
  const Grid grid = zarr.grid();
  int64_t side_by_side = grid.size();
  for (size_t axis = 0; axis < zarr.shape.size(); ++axis) {
    side_by_side /= grid.counts()[axis];
    if (zarr.chunk_shape[axis] > 1) break;
  }
  return std::cmp_less_equal(side_by_side, max_paused_) &&
         zarr.chunk_bytes() * side_by_side > window_bytes_ &&
         std::ssize(array.chunks) == grid.size();
}

void WindowReader::ReadPausing(const WindowPart& part) {
  const Leaf* leaf = part.source.leaf;
  leaf->array.zarr.grid().ForEachOverlap(part.into.box, [&](int64_t index) {
    std::unique_ptr<PausedChunk>& chunk = paused_[{leaf, index}];
    if (!chunk) chunk = std::make_unique<PausedChunk>(part.source, index);
    if (!chunk->Fill(part.into, DTypeOf(part))) return;
    chunk->Finish();
    paused_.erase({leaf, index});
  });
}

void WindowReader::Read(std::span<const WindowPart> parts) {
  std::map<const Checkpoint*, std::vector<ReadRequest>> at_once;
  for (const WindowPart& part : parts) {
    const Leaf& leaf = *part.source.leaf;
    if (leaf.lost.empty() && IsWorthPausing(leaf.array)) {
      ReadPausing(part);
      continue;
    }
    std::vector<ReadRequest>& requests = at_once[part.source.checkpoint];
    if (requests.empty() || requests.back().leaf != &leaf) {
      requests.push_back({.leaf = &leaf, .dtype = DTypeOf(part)});
    }
    requests.back().into.push_back(part.into);
  }
  for (const auto& [checkpoint, requests] : at_once) {
    ReadArrays(*checkpoint, requests, {.max_threads = kMaxReadThreads});
  }
}

void WindowReader::Finish() {
  for (const auto& [key, chunk] : paused_) chunk->Finish();
  paused_.clear();
}

}  // namespace shardkeep
