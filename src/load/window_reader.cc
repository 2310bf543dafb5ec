#include "load/window_reader.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "array/chunk_decoder.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "load/read.h"

namespace shardkeep {
namespace {

// Each holds a chunk or two, so memory must not follow the number of cores.
constexpr int kMaxReadThreads = 8;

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

  // Whether the decoder has gone beyond the start of what `parts` want of this chunk.
  bool HasPassed(const Parts& parts) {
    const std::optional<ConstView> slab = Current();
    return !slab || std::ranges::any_of(parts, [&](const WindowPart* part) {
      return WantedBy(*part).origin < slab->box.origin;
    });
  }

  // Fills what `parts` have of this chunk. Returns whether that reached the chunk's end.
  bool Fill(const Parts& parts) {
    Dims last;
    for (const WindowPart* part : parts) last = std::max(last, LastElement(WantedBy(*part)));
    while (const std::optional<ConstView> slab = Current()) {
      for (const WindowPart* part : parts) {
        CopyInto(part->into, DTypeOf(*part), *slab, leaf_.array.zarr.dtype, part->transform);
      }
      if (LastElement(slab->box) >= last) break;
      Advance();
    }
    return last == LastElement(cell_);
  }

  // The checksum comes last.
  void Finish() {
    while (Current()) Advance();
  }

 private:
  Box WantedBy(const WindowPart& part) const {
    return NeededOf(cell_, part.into.box, part.transform).value();
  }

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

bool WindowReader::IsWorthPausing(const Leaf& leaf) const {
  const Array& array = leaf.array;
  const ZarrArray& zarr = array.zarr;
  // Several inner chunks can be read one by one, and do not come in C order.
  if (!leaf.lost.empty() || zarr.chunk_bytes() <= ChunkDecoder::kWholeChunkBytes ||
      zarr.bytes() == 0 || (zarr.inner && zarr.inner->shape != zarr.chunk_shape)) {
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

WindowReader::PartsByChunk WindowReader::ChunksToPause(std::span<const WindowPart> parts) const {
  PartsByChunk chunks;
  for (const WindowPart& part : parts) {
    const Leaf* leaf = part.source.leaf;
    if (!IsWorthPausing(*leaf)) continue;
    const Grid grid = leaf->array.zarr.grid();
    grid.ForEachOverlap(StoredBoxOf(part), [&](int64_t index) {
      if (!NeededOf(grid.ClippedCell(index), part.into.box, part.transform)) return;
      chunks[{leaf, index}].push_back(&part);
    });
  }
  return chunks;
}

void WindowReader::ReadPausing(const PartsByChunk& chunks) {
  std::vector<std::pair<const PartsByChunk::value_type*, std::unique_ptr<PausedChunk>*>> work;
  work.reserve(chunks.size());
  for (const auto& wanted : chunks) work.emplace_back(&wanted, &paused_[wanted.first]);
  ParallelFor(work.size(), kMaxReadThreads, [&](size_t i, int /*worker*/) {
    const auto& [place, parts] = *work[i].first;
    std::unique_ptr<PausedChunk>& chunk = *work[i].second;
    if (chunk && chunk->HasPassed(parts)) std::exchange(chunk, nullptr)->Finish();
    if (!chunk) chunk = std::make_unique<PausedChunk>(parts[0]->source, place.second);
    // A window of a stack may cross the chunks of every layer.
    const bool is_one_of_many = parts[0]->transform != nullptr && work.size() > max_paused_;
    if (chunk->Fill(parts) || is_one_of_many) std::exchange(chunk, nullptr)->Finish();
  });
  std::erase_if(paused_, [](const auto& each) { return !each.second; });
}

void WindowReader::Read(std::span<const WindowPart> parts) {
  std::vector<WindowPart> stored = StoredParts(parts);
  ReadPausing(ChunksToPause(stored));
  std::map<const Checkpoint*, std::vector<WindowPart>> at_once;
  for (WindowPart& part : stored) {
    if (!IsWorthPausing(*part.source.leaf))
      at_once[part.source.checkpoint].push_back(std::move(part));
  }
  for (const auto& [checkpoint, its_parts] : at_once) {
    ReadArrays(*checkpoint, RequestsFor(its_parts), {.max_threads = kMaxReadThreads});
  }
}

void WindowReader::Finish(std::span<const WindowPart> still_to_come) {
  const std::vector<WindowPart> stored = StoredParts(still_to_come);
  const PartsByChunk needed = ChunksToPause(stored);
  std::vector<std::unique_ptr<PausedChunk>> ending;
  for (auto& [place, chunk] : paused_) {
    if (chunk && !needed.contains(place)) ending.push_back(std::move(chunk));
  }
  std::erase_if(paused_, [](const auto& each) { return !each.second; });
  ParallelFor(ending.size(), kMaxReadThreads,
              [&](size_t i, int /*worker*/) { ending[i]->Finish(); });
}

}  // namespace shardkeep
