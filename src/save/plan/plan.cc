#include "save/plan/plan.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "save/plan/block_packer.h"
#include "save/plan/chunk_assigner.h"
#include "save/plan/transfer_plan.h"
#include "tree/ties.h"

namespace shardkeep {
namespace {

// Fifteen blocks of 8 MiB, of which Divide stages 12. That is half as many again as a disk's 8
// writers hold, so one that finishes several writes at once never waits for the next to be copied.
constexpr uint64_t kDefaultMemoryLimit = 120 * kMiB;
// The memory for copies from devices, if the save has no limit. Shards of up to half of it move
// whole, as do those of most sharded models, and two of that size in flight already bring more than
// the host can copy.
constexpr uint64_t kDefaultTransferBytes = 512 * kMiB;
// Leaves below this are assigned apart from the others; see PlanWrites. They are too small to
// unbalance the processes.
constexpr uint64_t kSmallLeafBytes = 64 * kKiB;

// Makes `box` cover `next` as well, if together they are a box.
bool Absorb(Box& box, const Box& next) {
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    Box beside = box;
    beside.origin[axis] += box.shape[axis];
    beside.shape[axis] = next.shape[axis];
    if (beside != next) continue;
    box.shape[axis] += next.shape[axis];
    return true;
  }
  return false;
}

void AddRegion(std::vector<Region>& regions, Region region) {
  while (!regions.empty() && regions.back().leaf == region.leaf &&
         Absorb(regions.back().box, region.box)) {
    region = std::move(regions.back());
    regions.pop_back();
  }
  regions.push_back(std::move(region));
}

void SortByShard(std::vector<int64_t>& chunks, const ZarrArray& zarr, const Dims& shard_shape) {
  const Grid grid = zarr.grid();
  std::vector<std::pair<Dims, int64_t>> ranked;
  for (const int64_t index : chunks) {
    Dims shard = grid.Cell(index).origin;
    std::ranges::transform(shard, shard_shape, shard.begin(), std::divides());
    ranked.emplace_back(std::move(shard), index);
  }
  std::ranges::sort(ranked);
  for (size_t i = 0; i < ranked.size(); ++i) chunks[i] = ranked[i].second;
}

// Divides a save's memory. `usual` is as much as it has use for, other than to stage its blocks.
// The fractions are easiest to follow for the default of 120 MiB:
//   - Uncompressed, a block is 1/15, or 8 MiB. A fifth is left unstaged, so 96 MiB are staged,
//     which is 12 blocks for 8 writers.
//   - Compressed, a block is 1/30, or 4 MiB. The compressors get 9/20, or 54 MiB, and the same
//     fifth is left, so 42 MiB are staged.
// A smaller limit shrinks the blocks, and keeps their number.
MemoryPlan Divide(std::optional<uint64_t> limit, uint64_t usual, bool background, bool encodes,
                  bool transfers, const StoreTraits& traits) {
  const uint64_t working = std::min(limit.value_or(usual), usual);
  // Compression is bound by the processor, so it has smaller blocks and more threads.
  const uint64_t block_bytes = std::min(traits.block_bytes, working / (encodes ? 30 : 15));
  const uint64_t encoding_bytes = encodes ? working * 9 / 20 : 0;
  // A third of a limit is for transfers, however large it is, so that it buys larger ones.
  const uint64_t transfer_bytes = !transfers ? 0 : (limit ? *limit / 3 : kDefaultTransferBytes);
  // The rest that is not staged is for scratch space, threads and the allocator's slack.
  const uint64_t unstaged = transfers && limit ? transfer_bytes + working / 10 : working / 5;
  return {.chunk_bytes = std::min(kMaxChunkBytes, block_bytes),
          .block_bytes = block_bytes,
          .staging_bytes = background && !limit
                               ? UINT64_MAX
                               : limit.value_or(working) - unstaged - encoding_bytes,
          .transfer_bytes = transfer_bytes,
          .encoding_bytes = encoding_bytes,
          .file_bytes = traits.file_bytes};
}

// For a store that copies blocks into the parts of an upload, as a bucket does. Up to a third of
// the memory is for those copies, and Divide shares out the rest.
MemoryPlan DivideWithParts(std::optional<uint64_t> limit, bool background, bool encodes,
                           bool transfers, const StoreTraits& traits) {
  // One file may still hold its last part when the next begins to fill its first.
  constexpr uint64_t kSpareParts = 2;
  // With room for fewer writers than this, files of one block are used in place of parts.
  constexpr uint64_t kFewestWriters = 3;
  const uint64_t requests = traits.parallelism;
  const uint64_t in_flight = (requests + kSpareParts) * traits.part_bytes;
  const uint64_t ample = in_flight * traits.part_copies;
  const uint64_t copy_bytes = limit ? std::min(*limit / 3, ample) : ample;
  if (limit) *limit -= copy_bytes;
  // However few the requests, Divide must not shrink the blocks unless there is a limit.
  const uint64_t usual = std::max(2 * in_flight, 15 * traits.block_bytes);
  MemoryPlan plan = Divide(limit, usual, background, encodes, transfers, traits);
  const uint64_t parts = copy_bytes / (traits.part_bytes * traits.part_copies);
  if (traits.file_bytes > traits.block_bytes &&
      parts >= std::min(kFewestWriters, requests) + kSpareParts) {
    plan.most_writers = static_cast<int>(parts - kSpareParts);
  } else {
    // Parts cannot be made smaller, but a file of one block is sent without them.
    plan.file_bytes = plan.block_bytes;
    // BlockPacker lets a block run 1/32 over, for checksums and padding.
    const uint64_t each = (plan.block_bytes + plan.block_bytes / 32) * traits.part_copies;
    plan.most_writers = static_cast<int>(std::min(copy_bytes / each, requests));
  }
  return plan;
}

}  // namespace

void CheckMemoryLimit(std::optional<uint64_t> limit) {
  if (limit && *limit < kMinMemoryLimit) {
    Fail(ErrorCode::kInvalid, "memory_limit is {} bytes, but must be at least {}", *limit,
         HumanBytes(kMinMemoryLimit));
  }
}

MemoryPlan MemoryPlan::For(std::optional<uint64_t> limit, bool background, bool compressed,
                           const StoreTraits& traits, bool transfers) {
  CheckMemoryLimit(limit);
  return traits.part_bytes == 0
             ? Divide(limit, kDefaultMemoryLimit, background, compressed, transfers, traits)
             : DivideWithParts(limit, background, compressed, transfers, traits);
}

WritePlan PlanWrites(Contents& contents, const Placements& placements, const PlanOptions& options,
                     const MemoryPlan& memory, const StoreTraits& traits) {
  SK_CHECK(placements.size() == contents.leaves.size());
  Placement everywhere{{}, {std::vector<int>(options.processes)}};
  std::iota(everywhere.holders[0].begin(), everywhere.holders[0].end(), 0);
  Placement here{{}, {{options.rank}}};
  std::map<std::tuple<const Placement*, Dims, size_t, uint64_t>, Dims> chunk_shapes;

  const std::vector<size_t> originals = OriginalsOf(contents);
  ChunkAssigner assigner(options.rank, options.processes);
  // A small leaf may come, go or change its size from step to step, as a data loader's state does.
  // That must not move the large ones to other processes, which could not tell them to be
  // unchanged.
  ChunkAssigner assigner_of_small(options.rank, options.processes);
  const auto assigner_of = [&](const ZarrArray& zarr) -> ChunkAssigner& {
    return zarr.bytes() < kSmallLeafBytes ? assigner_of_small : assigner;
  };
  const auto placement_of = [&](size_t i) -> const Placement& {
    if (placements[i]) return *placements[i];
    Placement& whole = PerProcessDepth(contents.leaves[i].path) ? here : everywhere;
    whole.shard_shape = contents.leaves[i].array.zarr.shape;
    return whole;
  };

  for (size_t i = 0; i < contents.leaves.size(); ++i) {
    Leaf& leaf = contents.leaves[i];
    if (leaf.kind != LeafKind::kArray) continue;
    leaf.array.chunks.clear();
    if (originals[i] != i) {
      leaf.array.zarr = contents.leaves[originals[i]].array.zarr;
      continue;
    }
    ZarrArray zarr{.dtype = leaf.array.zarr.dtype, .shape = leaf.array.zarr.shape};
    const Placement& placement = placement_of(i);
    const size_t item_size = ItemSize(zarr.dtype);
    uint64_t most = memory.chunk_bytes;
    if (options.chunk_bytes != nullptr && options.chunk_bytes->contains(i)) {
      most = std::clamp<uint64_t>(options.chunk_bytes->at(i), item_size, most);
    }
    const auto [known, added] = chunk_shapes.try_emplace({&placement, zarr.shape, item_size, most});
    if (added) known->second = ChooseChunkShape(zarr.shape, item_size, placement, most);
    zarr.chunk_shape = known->second;
    zarr.codecs = CodecsFor(options.compression, zarr.dtype);
    assigner_of(zarr).Count(zarr, placement);
    leaf.array.zarr = std::move(zarr);
  }

  WritePlan plan;
  BlockPacker packer(plan, memory, traits);
  for (size_t i = 0; i < contents.leaves.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (leaf.kind != LeafKind::kArray || originals[i] != i) continue;
    const ZarrArray& zarr = leaf.array.zarr;
    const std::string item = contents.has_items ? leaf.path[0].text() : "";
    std::vector<int64_t> own = assigner_of(zarr).Assign(zarr, placement_of(i));
    if (placement_of(i).goes_by_shard) SortByShard(own, zarr, placement_of(i).shard_shape);
    if (placements[i] && placements[i]->residence) {
      options.transfers->Pack(i, zarr, placements[i], own, item, packer);
    } else {
      for (const int64_t index : own) packer.Add(item, {i, index}, zarr.chunk_bytes());
    }
  }
  packer.CloseFile();
  if (options.transfers != nullptr) options.transfers->Finish(plan.blocks.size());
  return plan;
}

std::vector<Window> SplitIntoWindows(const WritePlan& plan, const std::vector<Leaf>& leaves,
                                     uint64_t max_bytes) {
  std::vector<Window> windows;
  uint64_t bytes = 0;
  for (size_t i = 0; i < plan.blocks.size(); ++i) {
    const Block& block = plan.blocks[i];
    if (windows.empty() || bytes + block.bytes > max_bytes) {
      windows.emplace_back();
      bytes = 0;
    }
    bytes += block.bytes;
    windows.back().end_block = i + 1;
    for (const PlannedChunk& chunk : block.chunks) {
      AddRegion(windows.back().regions,
                {chunk.leaf, leaves[chunk.leaf].array.zarr.grid().ClippedCell(chunk.index)});
    }
  }
  return windows;
}

}  // namespace shardkeep
