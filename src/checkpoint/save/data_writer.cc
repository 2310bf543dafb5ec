#include "checkpoint/save/data_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace shardkeep {
namespace {

bool IsCompressed(const Leaf& leaf) { return leaf.array.zarr.codecs.size() > 1; }

int WriterThreads(bool compressed, const MemoryPlan& memory, const StoreTraits& traits) {
  if (!compressed) return std::min(traits.parallelism, memory.most_writers);
  const auto affordable = static_cast<int>(memory.encoding_bytes / memory.block_bytes);
  return std::min(
      {affordable, memory.most_writers, std::max(traits.parallelism, ComputeThreads())});
}

// Copies the chunk `cell` of an array into `out`, with zeros where it overhangs.
void GatherChunk(const ZarrArray& zarr, const Box& cell, const std::vector<ConstView>& sources,
                 MutableBytes out) {
  const size_t item_size = ItemSize(zarr.dtype);
  const Box wanted = Intersect(cell, Box::Whole(zarr.shape)).value();
  if (wanted != cell) std::memset(out.data(), 0, out.size());
  const View to = DenseView(cell, out.data(), item_size);
  int64_t left = Volume(wanted.shape);
  for (auto source = sources.begin(); left > 0 && source != sources.end(); ++source) {
    if (const std::optional<Box> region = Intersect(wanted, source->box)) {
      CopyRegion(*region, *source, to, item_size);
      left -= Volume(region->shape);
    }
  }
  SK_CHECK(left == 0);
}

// A chunk that is one run of a source is copied in pieces that the fastest cache can hold.
uint32_t GatherWithCrc(const ZarrArray& zarr, const Box& cell,
                       const std::vector<ConstView>& sources, MutableBytes out) {
  constexpr size_t kPieceBytes = 32 * kKiB;
  const std::byte* run = nullptr;
  for (auto source = sources.begin(); run == nullptr && source != sources.end(); ++source) {
    run = ContiguousRun(*source, cell, ItemSize(zarr.dtype));
  }
  if (run == nullptr) {
    GatherChunk(zarr, cell, sources, out);
    return Crc32c(out);
  }
  uint32_t crc = 0;
  for (size_t at = 0; at < out.size(); at += kPieceBytes) {
    const MutableBytes piece = out.subspan(at, std::min(kPieceBytes, out.size() - at));
    std::memcpy(piece.data(), run + at, piece.size());
    crc = Crc32c(piece, crc);
  }
  return crc;
}

}  // namespace

DataWriter::DataWriter(const std::vector<Leaf>& leaves, const WritePlan& plan,
                       const MemoryPlan& memory, Location directory, std::vector<std::string> paths)
    : leaves_(leaves),
      plan_(plan),
      directory_(std::move(directory)),
      paths_(std::move(paths)),
      compressed_(std::ranges::any_of(leaves, IsCompressed)),
      stages_all_(memory.staging_bytes == UINT64_MAX),
      slots_(plan.blocks.size()),
      files_(plan.files.size()),
      ring_(LayOutRing(memory.staging_bytes), ReusedBuffer::Use::kStaging),
      writers_(WriterThreads(compressed_, memory, directory_.store->traits())) {}

uint64_t DataWriter::LayOutRing(uint64_t max_bytes) {
  uint64_t size = 0;
  uint64_t position = 0;
  size_t lap_start = 0;  // The first block of this lap.
  size_t oldest = 0;     // The first block whose place has not been taken again.
  for (size_t i = 0; i < slots_.size(); ++i) {
    const uint64_t bytes = RoundUp(plan_.blocks[i].bytes, kPageBytes);
    if (position > 0 && position + bytes > max_bytes) {
      oldest = std::exchange(lap_start, i);
      position = 0;
    }
    while (oldest < lap_start && slots_[oldest].offset < position + bytes) ++oldest;
    slots_[i] = {.offset = position, .waits_for = oldest};
    position += bytes;
    size = std::max(size, position);
  }
  return size;
}

MutableBytes DataWriter::StagedBytes(size_t block) const {
  return {ring_->data() + slots_[block].offset, plan_.blocks[block].bytes};
}

void DataWriter::Capture(size_t end_block, const Sources& sources) {
  SK_CHECK(captured_ <= end_block && end_block <= slots_.size());
  // Writing competes for the memory bus, so it waits if capturing takes one copy and needs no room.
  const bool writes_wait = stages_all_ && captured_ == 0 && end_block == slots_.size();
  const auto write = [this](size_t block) { writers_.Submit([this, block] { Write(block); }); };
  ParallelFor(end_block - captured_, ComputeThreads(), [&](size_t i, int /*worker*/) {
    const size_t block = captured_ + i;
    {
      std::unique_lock lock(mutex_);
      WaitUntil(progressed_, lock, [&] { return failed_ || written_ >= slots_[block].waits_for; });
      if (failed_) return;
    }
    Gather(block, sources);
    if (!writes_wait) write(block);
  });
  for (size_t block = 0; writes_wait && block < end_block; ++block) write(block);
  captured_ = end_block;
  std::unique_lock lock(mutex_);
  if (!failed_) return;
  lock.unlock();
  writers_.Wait();
}

void DataWriter::Gather(size_t block, const Sources& sources) {
  const MutableBytes staged = StagedBytes(block);
  const std::vector<PlannedChunk>& chunks = plan_.blocks[block].chunks;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const PlannedChunk& chunk = chunks[i];
    const ZarrArray& zarr = leaves_[chunk.leaf].array.zarr;
    const MutableBytes raw = staged.subspan(chunk.offset, zarr.chunk_bytes());
    const Box cell = zarr.grid().Cell(chunk.index);
    if (compressed_) {
      GatherChunk(zarr, cell, sources.at(chunk.leaf), raw);
      continue;
    }
    const uint32_t crc = GatherWithCrc(zarr, cell, sources.at(chunk.leaf), raw);
    const uint64_t length = raw.size() + kCrcBytes;
    const uint64_t end = i + 1 < chunks.size() ? chunks[i + 1].offset : staged.size();
    const auto padding = static_cast<uint32_t>(end - chunk.offset - length);
    std::memcpy(raw.data() + raw.size(), &crc, kCrcBytes);
    std::memset(raw.data() + length, 0, padding);
    slots_[block].chunks.push_back(
        {.index = chunk.index, .padding = padding, .offset = chunk.offset, .length = length});
  }
}

Bytes DataWriter::Compress(size_t block, Buffer& space) {
  const std::vector<PlannedChunk>& chunks = plan_.blocks[block].chunks;
  uint64_t most = kPageBytes;
  for (const PlannedChunk& chunk : chunks) {
    const ZarrArray& zarr = leaves_[chunk.leaf].array.zarr;
    most += MaxEncodedBytes(zarr.codecs, zarr.chunk_bytes());
  }
  if (space.size() < most) space = Buffer(most);
  const MutableBytes out = space.Reserve(most);
  uint64_t size = 0;
  for (const PlannedChunk& chunk : chunks) {
    CheckInterrupt();
    const ZarrArray& zarr = leaves_[chunk.leaf].array.zarr;
    const Bytes raw = StagedBytes(block).subspan(chunk.offset, zarr.chunk_bytes());
    const uint64_t length = EncodeChunk(zarr.codecs, ItemSize(zarr.dtype), raw, out.subspan(size));
    slots_[block].chunks.push_back({.index = chunk.index, .offset = size, .length = length});
    size += length;
  }
  const uint64_t padding = RoundUp(size, directory_.store->traits().alignment) - size;
  std::memset(out.data() + size, 0, padding);
  slots_[block].chunks.back().padding = padding;
  return out.first(size + padding);
}

void DataWriter::Write(size_t block) {
  std::unique_lock lock(mutex_);
  Buffer space;
  if (!idle_spaces_.empty()) {
    space = std::move(idle_spaces_.back());
    idle_spaces_.pop_back();
  }
  lock.unlock();
  try {
    const std::unique_ptr<FileWriter> full =
        Append(block, compressed_ ? Compress(block, space) : StagedBytes(block));
    // First, so that the ring moves on during the sync.
    Release(block, std::move(space));
    if (full) full->Finish();
  } catch (...) {
    lock.lock();
    failed_ = true;
    progressed_.notify_all();
    throw;
  }
}

void DataWriter::Release(size_t block, Buffer space) {
  const std::lock_guard lock(mutex_);
  idle_spaces_.push_back(std::move(space));
  slots_[block].written = true;
  while (written_ < slots_.size() && slots_[written_].written) ++written_;
  progressed_.notify_all();
}

std::unique_ptr<FileWriter> DataWriter::Append(size_t block, Bytes bytes) {
  const size_t number = plan_.blocks[block].file;
  const PlannedFile& planned = plan_.files[number];
  File& file = files_[number];
  std::unique_lock lock(file.mutex);
  if (!file.writer) {
    const Location location = directory_ / paths_[number];
    file.writer = location.store->OpenWriter(location.path, compressed_ ? 0 : planned.bytes);
  }
  lock.unlock();

  const uint64_t offset = file.writer->Append(bytes);
  for (ChunkRef& chunk : slots_[block].chunks) {
    chunk.file = number;
    chunk.offset += offset;
  }

  lock.lock();
  file.size += bytes.size();
  return ++file.blocks_written < planned.blocks ? nullptr : std::move(file.writer);
}

std::vector<DataFile> DataWriter::Finish() {
  SK_CHECK(captured_ == slots_.size());
  writers_.Wait();
  std::vector<DataFile> files;
  files.reserve(files_.size());
  for (size_t i = 0; i < files_.size(); ++i) files.push_back({paths_[i], files_[i].size});
  return files;
}

}  // namespace shardkeep
