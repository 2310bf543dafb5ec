// The planning of an incremental save, which shares unchanged data files with its base, the step
// before it. Save calls Extend before it captures each group of blocks, has DataWriter write
// plan(), and calls Finish once that data is written.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "save/incremental/base_step.h"
#include "save/plan/block_packer.h"

namespace shardkeep {

// Turns one process's plan for a full save into a plan for only what has changed since the base.
//
// Chunks are hashed where they lie. A data file of the base is linked whole, under a new name, if
// at least half of it is unchanged chunks; its other bytes are then unused. The rest is packed into
// new files, changed chunks apart from unchanged ones, so that those can be shared from then on.
class Increment {
 public:
  // `leaves` and `full` outlive it. The data folders exist, and the id of `base` has been looked
  // up.
  Increment(const std::vector<Leaf>& leaves, const WritePlan& full, const MemoryPlan& memory,
            int processes, OwnFiles own, const BaseStep& base);

  // What is left to write. It has a file with no block for each link.
  const WritePlan& plan() const { return plan_; }

  // Extends the plan by the next blocks of the full one, up to `end_block`, which `sources` cover.
  // No chunk is left out before its file has been found sound and, on a disk, has been linked.
  void Extend(size_t end_block, const Sources& sources);

  // Adds the shared files and chunks to `contents`, which has those that were written, and writes
  // the hashes for the next save. Returns the bytes of the shared chunks.
  uint64_t Finish(Contents& contents);

 private:
  struct Chunk {
    const PlannedChunk* planned = nullptr;
    const std::string* item = nullptr;
    uint64_t place = 0;
    Hash128 hash;                        // Of the place alone, until the elements have been hashed.
    std::optional<HashFile::Chunk> old;  // Its `file` indexes `old_files_`.

    bool unchanged() const { return old && old->hash == hash; }
  };
  struct OldFile {
    std::string item;
    Location location;
    HashFile::File written;
    std::vector<ChunkRef> chunks;  // Those that this tree has too.
    uint64_t live_bytes = 0;       // Of these, less the ones that have been seen to change.
    bool decided = false;
    std::optional<size_t> number;  // In the plan, if it is linked.
  };

  void ListChunks();
  void MatchBase(const OwnFiles& base);
  void DropCrumbs();
  void Hash(size_t end_block, const Sources& sources);
  void LinkFilesOf(std::span<const Chunk> chunks);
  void Check(OldFile& file) const;
  void Link(OldFile& file);
  void Pack(const Chunk& chunk);
  void WriteHashes(const Contents& contents, const std::vector<std::string>& stamps) const;

  const std::vector<Leaf>& leaves_;
  const WritePlan& full_;
  OwnFiles own_;
  bool trusted_;
  uint64_t file_budget_;
  uint64_t usual_file_bytes_;
  MemoryPlan memory_;
  std::vector<Chunk> chunks_;         // In the order of the full plan.
  std::vector<size_t> block_starts_;  // In `chunks_`, for each of its blocks and for the end.
  std::vector<uint64_t> leaf_bytes_;  // This process's share of each leaf.
  std::vector<OldFile> old_files_;
  size_t next_block_ = 0;
  std::optional<size_t> last_changed_leaf_;
  WritePlan plan_;
  BlockPacker changed_;
  BlockPacker unchanged_;
  ThreadPool copiers_;  // Last, so that its threads stop before anything else is destroyed.
};

}  // namespace shardkeep
