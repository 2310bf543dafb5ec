// What a save works out before it touches storage: how to divide its memory (MemoryPlan), and what
// this process writes (WritePlan). Arrays are cut into chunks, chunks are packed into blocks, and
// blocks are appended to data files. Save makes both plans, and DataWriter follows them.

#pragma once

#include <climits>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "array/view.h"
#include "save/plan/chunking.h"
#include "tree/contents.h"

namespace shardkeep {

// A chunk is checked, and compared by an incremental save, as a whole. This bounds what is read or
// written again for the sake of a small part of one. Four fill a block of the usual 8 MiB.
inline constexpr uint64_t kMaxChunkBytes = 2 * kMiB;

// A floor for `memory_limit`. Blocks are a fraction of the limit, and are tens of KiB at this one.
inline constexpr uint64_t kMinMemoryLimit = kMiB;

// Throws kInvalid for a limit below that.
void CheckMemoryLimit(std::optional<uint64_t> limit);

// How a save divides its memory.
struct MemoryPlan {
  // With no limit, a blocking save stages a little at a time and a background save everything.
  // `transfers` is whether some arrays must be copied to the host before they can be captured.
  static MemoryPlan For(std::optional<uint64_t> limit, bool background, bool compressed,
                        const StoreTraits& traits, bool transfers = false);

  uint64_t chunk_bytes = 0;
  uint64_t block_bytes = 0;
  uint64_t staging_bytes = 0;   // Blocks that are captured and not yet written.
  uint64_t transfer_bytes = 0;  // Shards that are on their way from devices, or not yet captured.
  uint64_t encoding_bytes = 0;  // The compressors, and their blocks on the way out.
  uint64_t file_bytes = 0;
  int most_writers = INT_MAX;  // So many can afford the copies that the store makes.
};

struct PlannedChunk {
  size_t leaf = 0;
  int64_t index = 0;
  uint64_t offset = 0;  // In its block, before any compression.
};

// Chunks that are captured together and written with one call.
struct Block {
  std::vector<PlannedChunk> chunks;
  uint64_t bytes = 0;  // With checksums and padding, before any compression.
  size_t file = 0;
};

struct PlannedFile {
  std::string item;  // Empty outside a step.
  size_t blocks = 0;
  uint64_t bytes = 0;
  bool open = false;  // More blocks may be added.
};

// What one process writes.
struct WritePlan {
  std::deque<Block> blocks;  // For a full save, in order of their leaves, and so of their files.
  std::vector<PlannedFile> files;
  uint64_t bytes = 0;
  bool complete = true;  // False while it is still growing.
};

class TransferPlan;

struct PlanOptions {
  int rank = 0;
  int processes = 1;
  Compression compression = Compression::kNone;
  TransferPlan* transfers = nullptr;  // Gets the arrays whose placement has a residence.
  // A smaller limit on the size of a chunk, for the leaves with these indices.
  const std::map<size_t, uint64_t>* chunk_bytes = nullptr;
};

// Gives each array of `contents` its chunk shape and codecs, shares the chunks out among their
// holders, the same way on every process, and packs this process's into blocks and files.
// `placements` has an entry for each leaf; null means that every process has the whole of it.
WritePlan PlanWrites(Contents& contents, const Placements& placements, const PlanOptions& options,
                     const MemoryPlan& memory, const StoreTraits& traits);

// For each leaf's index, the memory that holds parts of it. The views of a leaf do not overlap.
using Sources = std::unordered_map<size_t, std::vector<ConstView>>;

// A part of an array leaf.
struct Region {
  size_t leaf = 0;
  Box box;
};

// The blocks after those of the window before, and the parts of arrays that capturing them reads.
struct Window {
  size_t end_block = 0;
  std::vector<Region> regions;  // No chunk straddles two.
};

// Each window has at most `max_bytes`, or one block.
std::vector<Window> SplitIntoWindows(const WritePlan& plan, const std::vector<Leaf>& leaves,
                                     uint64_t max_bytes);

}  // namespace shardkeep
