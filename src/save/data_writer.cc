#include "save/data_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "array/gather.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace shardkeep {
namespace {

bool IsCompressed(const Leaf& leaf) { return leaf.array.zarr.codecs.size() > 1; }

int WriterThreads(bool compressed, const MemoryPlan& memory, const StoreTraits& traits) {
  if (!compressed) return std::min(traits.parallelism, memory.most_writers);
  const uint64_t each = memory.block_bytes + EncoderScratchBytes(memory.chunk_bytes);
  const auto affordable = static_cast<int>(memory.encoding_bytes / each);
  return std::min(
      {affordable, memory.most_writers, std::max(traits.parallelism, ComputeThreads())});
}

}  // namespace

uint64_t DataWriter::RingBytes(const WritePlan& plan, const MemoryPlan& memory) {
  uint64_t all = 0;
  uint64_t largest = 0;
  for (const Block& block : plan.blocks) {
    all += RoundUp(block.bytes, kPageBytes);
    largest = std::max(largest, RoundUp(block.bytes, kPageBytes));
  }
  return std::max(largest, std::min(all, memory.staging_bytes));
}

DataWriter::DataWriter(const std::vector<Leaf>& leaves, const WritePlan& plan,
                       const MemoryPlan& memory, uint64_t ring_bytes, OwnFiles own,
                       SaveExtension& extension, ProgressMeter& meter, SaveMirror* mirror)
    : leaves_(leaves),
      plan_(plan),
      own_(std::move(own)),
      extension_(extension),
      meter_(meter),
      mirror_(mirror),
      compressed_(std::ranges::any_of(leaves, IsCompressed)),
      stages_all_(memory.staging_bytes == UINT64_MAX),
      ring_bytes_(ring_bytes),
      ring_(ring_bytes, ReusedBuffer::Use::kStaging),
      writers_(WriterThreads(compressed_, memory, own_.store().traits())) {}

// Takes over the files that the plan has added, lengthened or closed.
void DataWriter::FollowFiles() {
  for (size_t i = 0; i < plan_.files.size(); ++i) {
    const PlannedFile& planned = plan_.files[i];
    const bool is_new = i == files_.size();
    if (is_new) files_.emplace_back().path = own_.Data(planned.item, i);
    File& file = files_[i];
    if (!is_new && !file.planned.open) continue;
    const std::lock_guard lock(file.mutex);
    file.planned = planned;
    if (file.writer && !planned.open && file.blocks_written == planned.blocks) {
      Submit([full = std::shared_ptr(std::move(file.writer))] { full->Finish(); });
    }
  }
}

void DataWriter::LayOutRing() {
  const std::lock_guard lock(mutex_);
  for (size_t i = slots_.size(); i < plan_.blocks.size(); ++i) {
    const Block& block = plan_.blocks[i];
    const uint64_t bytes = RoundUp(block.bytes, kPageBytes);
    SK_CHECK(bytes <= ring_bytes_);
    if (position_ + bytes > ring_bytes_) {
      oldest_ = std::exchange(lap_start_, i);
      position_ = 0;
    }
    while (oldest_ < lap_start_ && slots_[oldest_].offset < position_ + bytes) ++oldest_;
    slots_.push_back({&block, &files_[block.file], position_, oldest_});
    position_ += bytes;
  }
}

MutableBytes DataWriter::StagedBytes(const Slot& slot) const {
  return {ring_->data() + slot.offset, slot.block->bytes};
}

void DataWriter::Capture(size_t end_block, const Sources& sources) {
  meter_.total = plan_.bytes;
  FollowFiles();
  LayOutRing();
  SK_CHECK(captured_ <= end_block && end_block <= slots_.size());
  // Writing competes for the memory bus, so it waits if capturing takes one copy and needs no room.
  if (captured_ == 0) writes_wait_ = stages_all_ && plan_.complete && lap_start_ == 0;
  const auto write = [this](Slot& slot) { Submit([this, &slot] { Write(slot); }); };
  ParallelFor(end_block - captured_, ComputeThreads(), [&](size_t i, int /*worker*/) {
    Slot& slot = slots_[captured_ + i];
    {
      std::unique_lock lock(mutex_);
      WaitUntil(progressed_, lock, [&] { return failed_ || written_ >= slot.waits_for; });
      if (failed_) return;
    }
    Gather(slot, sources);
    if (!writes_wait_) write(slot);
  });
  if (writes_wait_ && end_block == slots_.size()) {
    std::ranges::for_each(slots_, write);
    writes_wait_ = false;
  }
  captured_ = end_block;
  std::unique_lock lock(mutex_);
  if (!failed_) return;
  lock.unlock();
  writers_.Wait();
}

void DataWriter::Gather(Slot& slot, const Sources& sources) {
  const MutableBytes staged = StagedBytes(slot);
  const std::vector<PlannedChunk>& chunks = slot.block->chunks;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const PlannedChunk& chunk = chunks[i];
    const ZarrArray& zarr = leaves_[chunk.leaf].array.zarr;
    const MutableBytes raw = staged.subspan(chunk.offset, zarr.chunk_bytes());
    // A ring that goes round is filled many times, which repays huge pages however slow they come.
    ring_->FaultIn(raw, stages_all_ ? Buffer::Pages::kFastest : Buffer::Pages::kHuge);
    if (compressed_) {
      GatherChunk(zarr, chunk.index, sources.at(chunk.leaf), raw);
      continue;
    }
    const uint32_t crc = GatherWithCrc(zarr, chunk.index, sources.at(chunk.leaf), raw);
    const uint64_t length = raw.size() + kCrcBytes;
    const uint64_t end = i + 1 < chunks.size() ? chunks[i + 1].offset : staged.size();
    const auto padding = static_cast<uint32_t>(end - chunk.offset - length);
    std::memcpy(raw.data() + raw.size(), &crc, kCrcBytes);
    std::memset(raw.data() + length, 0, padding);
    slot.chunks.push_back(
        {.index = chunk.index, .padding = padding, .offset = chunk.offset, .length = length});
  }
}

Bytes DataWriter::Compress(Slot& slot, Buffer& space) {
  const std::vector<PlannedChunk>& chunks = slot.block->chunks;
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
    const Bytes raw = StagedBytes(slot).subspan(chunk.offset, zarr.chunk_bytes());
    const uint64_t length = EncodeChunk(zarr.codecs, ItemSize(zarr.dtype), raw, out.subspan(size));
    slot.chunks.push_back({.index = chunk.index, .offset = size, .length = length});
    size += length;
  }
  const uint64_t padding = RoundUp(size, own_.store().traits().alignment) - size;
  std::memset(out.data() + size, 0, padding);
  slot.chunks.back().padding = padding;
  return out.first(size + padding);
}

// A failure also wakes the threads that wait for room.
void DataWriter::Submit(std::function<void()> task) {
  writers_.Submit([this, task = std::move(task)] {
    try {
      task();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failed_ = true;
      progressed_.notify_all();
      throw;
    }
  });
}

void DataWriter::Write(Slot& slot) {
  std::unique_lock lock(mutex_);
  Buffer space;
  if (!idle_spaces_.empty()) {
    space = std::move(idle_spaces_.back());
    idle_spaces_.pop_back();
  }
  lock.unlock();
  const std::unique_ptr<FileWriter> full =
      Append(slot, compressed_ ? Compress(slot, space) : StagedBytes(slot));
  // First, so that the ring moves on during the sync.
  Release(slot, std::move(space));
  if (full) full->Finish();
  // Only now, since a bucket sends a small file, and the end of any, as it is finished.
  meter_.done += slot.block->bytes;
  lock.lock();
  ++stored_;
  progressed_.notify_all();
}

void DataWriter::Release(Slot& slot, Buffer space) {
  const std::lock_guard lock(mutex_);
  idle_spaces_.push_back(std::move(space));
  slot.written = true;
  while (written_ < slots_.size() && slots_[written_].written) ++written_;
  progressed_.notify_all();
}

void DataWriter::Open(File& file) {
  const uint64_t known_bytes = !compressed_ && !file.planned.open ? file.planned.bytes : 0;
  if (mirror_ == nullptr || !mirror_->is_only_place()) {
    CreateIn(own_.directory, ParentPath(file.path),
             [&] { file.writer = own_.store().OpenWriter(own_.At(file.path), known_bytes); });
  }
  if (mirror_ != nullptr)
    file.writer = mirror_->Open(file.path, known_bytes, std::move(file.writer));
}

std::unique_ptr<FileWriter> DataWriter::Append(Slot& slot, Bytes bytes) {
  if (extension_.TakeBlock(*slot.block, slot.chunks, bytes)) return nullptr;
  File& file = *slot.file;
  std::unique_lock lock(file.mutex);
  if (!file.writer) Open(file);
  lock.unlock();

  const uint64_t offset = file.writer->Append(bytes);
  for (ChunkRef& chunk : slot.chunks) {
    chunk.file = slot.block->file;
    chunk.offset += offset;
  }

  lock.lock();
  file.size += bytes.size();
  const bool is_last = ++file.blocks_written == file.planned.blocks && !file.planned.open;
  return is_last ? std::move(file.writer) : nullptr;
}

std::vector<DataFile> DataWriter::Finish(const std::atomic<bool>& is_cancelled) {
  SK_CHECK(plan_.complete && captured_ == plan_.blocks.size());
  {
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return failed_ || stored_ == slots_.size(); };
    WaitUntil(progressed_, lock, [&] { return is_over() || is_cancelled; });
    if (!is_over()) Fail(ErrorCode::kCancelled, "it was given up");
  }
  writers_.Wait();
  std::vector<DataFile> files;
  files.reserve(files_.size());
  for (const File& file : files_) {
    SK_CHECK(!file.writer);
    files.push_back({file.path, file.size});
  }
  return files;
}

}  // namespace shardkeep
