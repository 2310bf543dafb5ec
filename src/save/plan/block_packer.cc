#include "save/plan/block_packer.h"

#include <utility>

namespace shardkeep {
namespace {

// A chunk of this size is worth aligning, so that direct I/O can read it into its array.
constexpr uint64_t kMinAlignedChunkBytes = 256 * kKiB;

}  // namespace

BlockPacker::BlockPacker(WritePlan& plan, const MemoryPlan& memory, const StoreTraits& traits)
    : plan_(plan),
      // The slack lets a whole number of round-sized chunks fit, with their checksums and padding.
      block_bytes_(memory.block_bytes + memory.block_bytes / 32),
      file_bytes_(memory.file_bytes),
      alignment_(traits.alignment) {}

void BlockPacker::Add(const std::string& item, const PlannedChunk& chunk, uint64_t raw_bytes) {
  const uint64_t alignment = raw_bytes >= kMinAlignedChunkBytes ? alignment_ : 1;
  const uint64_t stored = RoundUp(raw_bytes + kCrcBytes, alignment);
  if (item != item_) CloseFile();
  if (RoundUp(block_.bytes, alignment) + stored > block_bytes_) CloseBlock();
  item_ = item;
  block_.chunks.push_back({chunk.leaf, chunk.index, RoundUp(block_.bytes, alignment)});
  block_.bytes = block_.chunks.back().offset + stored;
}

void BlockPacker::CloseBlock() {
  if (block_.chunks.empty()) return;
  block_.bytes = RoundUp(block_.bytes, alignment_);
  if (open_bytes() > file_bytes_) LeaveFile();
  if (!file_) {
    file_ = plan_.files.size();
    plan_.files.push_back({.item = item_, .open = true});
  }
  plan_.files[*file_].blocks += 1;
  plan_.files[*file_].bytes += block_.bytes;
  plan_.bytes += block_.bytes;
  block_.file = *file_;
  plan_.blocks.push_back(std::exchange(block_, {}));
  // Files are this small where memory allows only files of one block.
  if (file_bytes_ < block_bytes_) LeaveFile();
}

void BlockPacker::CloseFile() {
  CloseBlock();
  LeaveFile();
}

void BlockPacker::LeaveFile() {
  if (file_) plan_.files[*file_].open = false;
  file_.reset();
}

}  // namespace shardkeep
