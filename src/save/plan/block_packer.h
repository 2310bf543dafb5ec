// The last stage of planning a save: lays chunks out in blocks, which are the unit of writing, and
// blocks in data files. PlanWrites and Increment call Add for each chunk in turn, and CloseFile at
// the end.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "save/plan/plan.h"

namespace shardkeep {

// Appends chunks to the blocks and files of a plan. Several packers may share one plan.
class BlockPacker {
 public:
  // `plan` outlives the packer.
  BlockPacker(WritePlan& plan, const MemoryPlan& memory, const StoreTraits& traits);

  void Add(const std::string& item, const PlannedChunk& chunk, uint64_t raw_bytes);

  // Puts what has been added into the plan. The file stays open for more, if it has room.
  void CloseBlock();
  void CloseFile();

  size_t closed_blocks() const { return plan_.blocks.size(); }
  // What the open file holds, with the open block.
  uint64_t open_bytes() const { return block_.bytes + (file_ ? plan_.files[*file_].bytes : 0); }

 private:
  void LeaveFile();

  WritePlan& plan_;
  uint64_t block_bytes_;
  uint64_t file_bytes_;
  uint64_t alignment_;
  Block block_;
  std::optional<size_t> file_;
  std::string item_;
};

}  // namespace shardkeep
