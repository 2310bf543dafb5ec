#include "save/plan/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>

#include "save/plan/transfer_plan.h"
#include "support/errors.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// Arrays with no elements behind them, spread over some processes.
struct Job {
  void Add(const Dims& shape, std::shared_ptr<const Placement> placement) {
    contents.leaves.push_back({.path = PathOf({std::to_string(placements.size())}),
                               .kind = LeafKind::kArray,
                               .array = {{.dtype = DType::kFloat32, .shape = shape}}});
    placements.push_back(std::move(placement));
  }

  WritePlan Plan(int rank) {
    transfers = std::make_unique<TransferPlan>(memory, rank);
    const PlanOptions options{.rank = rank, .processes = processes, .transfers = transfers.get()};
    return PlanWrites(contents, placements, options, memory, traits);
  }

  int processes = 1;
  StoreTraits traits;
  MemoryPlan memory = MemoryPlan::For(std::nullopt, false, false, traits);
  std::optional<Residence> residence;  // Of the random arrays.
  std::unique_ptr<TransferPlan> transfers;
  Contents contents;
  Placements placements;
};

// Runs of neighbouring shards have the same holders, as the devices of one host do.
void AddRandomArray(Job& job, std::mt19937_64& random) {
  constexpr std::array<int64_t, 9> kExtents = {1, 2, 7, 16, 60, 127, 256, 1009, 40'000};
  Dims shape;
  Placement placement{.residence = job.residence};
  for (int64_t axes = RandomBetween(random, 0, 3); axes > 0; --axes) {
    int64_t extent = kExtents.at(random() % kExtents.size());
    if (Volume(shape) * extent > 400'000) extent = 1;
    placement.shard_shape.push_back(extent);
    shape.push_back(extent * RandomBetween(random, 1, 4));
  }
  const int64_t run = RandomBetween(random, 1, 4);
  const int64_t groups = RandomBetween(random, 1, job.processes);
  for (int64_t shard = 0; shard < Grid(shape, placement.shard_shape).size(); ++shard) {
    std::vector<int>& holders = placement.holders.emplace_back();
    for (int rank = 0; rank < job.processes; ++rank) {
      if (rank % groups == shard / run % groups) holders.push_back(rank);
    }
  }
  if (job.residence) placement.local_replicas = static_cast<int>(RandomBetween(random, 1, 3));
  job.Add(shape, random() % 5 == 0 ? nullptr : std::make_shared<Placement>(placement));
}

Job RandomJob(uint64_t seed, int processes, std::optional<Residence> residence = std::nullopt) {
  std::mt19937_64 random(seed);
  Job job{processes, {.alignment = seed % 2 == 0 ? 1 : kPageBytes, .file_bytes = 12 * kMiB}};
  job.memory = MemoryPlan::For(kMiB << RandomBetween(random, 0, 7), false, false, job.traits,
                               residence.has_value());
  job.residence = residence;
  for (int i = 0; i < 6; ++i) AddRandomArray(job, random);
  return job;
}

bool Holds(const Job& job, int rank, const PlannedChunk& chunk) {
  const std::shared_ptr<const Placement>& placement = job.placements[chunk.leaf];
  if (!placement) return true;
  const ZarrArray& zarr = job.contents.leaves[chunk.leaf].array.zarr;
  bool holds = true;
  Grid(zarr.shape, placement->shard_shape)
      .ForEachOverlap(zarr.grid().ClippedCell(chunk.index), [&](int64_t shard) {
        holds = holds && std::ranges::binary_search(placement->holders[shard], rank);
      });
  return holds;
}

std::vector<ZarrArray> ZarrsOf(const Job& job) {
  std::vector<ZarrArray> zarrs(job.contents.leaves.size());
  std::ranges::transform(job.contents.leaves, zarrs.begin(), [](auto& l) { return l.array.zarr; });
  return zarrs;
}

TEST(PlanWrites, EachChunkHasOneOwnerWhoHoldsAllOfIt) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Job job = RandomJob(seed, 1 + seed % 5);
    job.Plan(0);
    const std::vector<ZarrArray> zarrs = ZarrsOf(job);
    std::map<std::pair<size_t, int64_t>, int> owners;
    for (int rank = 0; rank < job.processes; ++rank) {
      const WritePlan plan = job.Plan(rank);
      ASSERT_TRUE(ZarrsOf(job) == zarrs);
      for (const Block& block : plan.blocks) {
        for (const PlannedChunk& chunk : block.chunks) {
          ASSERT_LT(chunk.index, zarrs[chunk.leaf].grid().size());
          ASSERT_TRUE(owners.try_emplace({chunk.leaf, chunk.index}, rank).second);
          ASSERT_TRUE(Holds(job, rank, chunk));
        }
      }
    }
    int64_t chunks = 0;
    for (const ZarrArray& zarr : zarrs) chunks += zarr.grid().size();
    EXPECT_EQ(std::ssize(owners), chunks);
  }
}

TEST(PlanWrites, ChunksBlocksAndFilesKeepToTheirLimits) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Job job = RandomJob(seed, 1);
    const WritePlan plan = job.Plan(0);
    const std::vector<ZarrArray> zarrs = ZarrsOf(job);
    std::vector<uint64_t> file_bytes(plan.files.size());
    for (const Block& block : plan.blocks) {
      uint64_t end = 0;
      for (const PlannedChunk& chunk : block.chunks) {
        ASSERT_LE(zarrs[chunk.leaf].chunk_bytes(), job.memory.chunk_bytes);
        ASSERT_GE(chunk.offset, end);
        end = chunk.offset + zarrs[chunk.leaf].chunk_bytes() + kCrcBytes;
      }
      ASSERT_EQ(block.bytes, RoundUp(end, job.traits.alignment));
      ASSERT_LE(block.bytes, job.memory.block_bytes * 9 / 8);
      file_bytes.at(block.file) += block.bytes;
    }
    for (size_t i = 0; i < file_bytes.size(); ++i) {
      EXPECT_EQ(plan.files[i].bytes, file_bytes[i]);
      EXPECT_LE(file_bytes[i], job.traits.file_bytes);
    }
    for (const ZarrArray& zarr : zarrs) {
      EXPECT_LE(zarr.grid().size() * zarr.chunk_bytes(), zarr.bytes() * 5 / 4)
          << ShapeText(zarr.shape) << " in chunks of " << ShapeText(zarr.chunk_shape);
    }
  }
}

TEST(PlanWrites, ReplicatedDataIsSharedOutEvenly) {
  Job one_large{.processes = 16};
  one_large.Add({1024, 1024}, nullptr);
  Job many_small{.processes = 7};
  for (int i = 0; i < 300; ++i) many_small.Add({100 + i}, nullptr);
  for (Job* job : {&one_large, &many_small}) {
    std::vector<uint64_t> shares(job->processes);
    for (int rank = 0; rank < job->processes; ++rank) shares[rank] = job->Plan(rank).bytes;
    EXPECT_LE(std::ranges::max(shares), std::ranges::min(shares) * 11 / 10);
  }
}

TEST(PlanWrites, ReplicatedDataIsSharedOutInLongRuns) {
  Job job{.processes = 4};
  for (int i = 0; i < 10; ++i) job.Add({2048, 1024}, nullptr);
  std::vector<std::pair<size_t, int64_t>> all;
  for (int rank = 0; rank < job.processes; ++rank) {
    for (const Block& block : job.Plan(rank).blocks) {
      for (const PlannedChunk& chunk : block.chunks) all.emplace_back(chunk.leaf, chunk.index);
    }
    EXPECT_EQ(all.size(), 10 * (rank + 1));
  }
  EXPECT_TRUE(std::ranges::is_sorted(all));
}

// The caller of a TransferPlan, which has the boxes of pieces in place of their elements.
class Fetching {
 public:
  Fetching(const Job& job, int rank) : job_(job), rank_(rank) {}

  void Start(const Transfer& transfer) {
    const Placement& placement = *job_.placements[transfer.leaf];
    const Grid shards(job_.contents.leaves[transfer.leaf].array.zarr.shape, placement.shard_shape);
    EXPECT_TRUE(transfer.piece_shape.empty() || placement.residence == Residence::kDevice);
    for (size_t i = 0; i < transfer.shards.size(); ++i) {
      const Box shard = shards.Cell(placement.HeldBy(rank_).at(transfer.shards[i]));
      Box piece = shard;
      if (!transfer.piece_shape.empty()) {
        EXPECT_LE(std::ranges::count(transfer.shards, transfer.shards[i]),
                  placement.local_replicas);
        if (!transfer.starts[i]) continue;
        std::ranges::transform(shard.origin, *transfer.starts[i], piece.origin.begin(),
                               std::plus());
        piece.shape = transfer.piece_shape;
        EXPECT_TRUE(Contains(shard, piece));
      }
      started_.push_back({transfer.leaf, piece});
    }
  }

  void Arrive(const Region& region) {
    const Region piece = started_.at(0);
    started_.pop_front();
    EXPECT_TRUE(piece.leaf == region.leaf && piece.box.origin == region.box.origin);
    EXPECT_TRUE(Contains(piece.box, region.box));
    arrived_.emplace_back(region, Volume(piece.box.shape));
  }

  void Drop(const Region& region) {
    const auto is_it = [&](auto& x) {
      return x.first.leaf == region.leaf && x.first.box == region.box;
    };
    EXPECT_EQ(std::erase_if(arrived_, is_it), 1);
  }

  bool CoversExactly(const PlannedChunk& chunk) const {
    const Box box = job_.contents.leaves[chunk.leaf].array.zarr.grid().ClippedCell(chunk.index);
    int64_t left = Volume(box.shape);
    for (const auto& [region, size] : arrived_) {
      if (region.leaf != chunk.leaf) continue;
      if (const std::optional<Box> common = Intersect(box, region.box))
        left -= Volume(common->shape);
    }
    return left == 0;
  }

  uint64_t bytes() const {
    int64_t elements = 0;
    for (const Region& piece : started_) elements += Volume(piece.box.shape);
    for (const auto& [region, size] : arrived_) elements += size;
    return elements * sizeof(float);
  }

 private:
  const Job& job_;
  int rank_;
  std::deque<Region> started_;
  std::vector<std::pair<Region, int64_t>> arrived_;
};

TEST(TransferPlan, BringsEachChunkInTimeAndKeepsToItsMemory) {
  for (int seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    const Residence residence = seed % 5 == 0 ? Residence::kOffloaded : Residence::kDevice;
    Job job = RandomJob(seed, 1 + seed % 3, residence);
    const int rank = seed / 3 % job.processes;
    const WritePlan plan = job.Plan(rank);
    const bool is_bounded =
        residence == Residence::kDevice && std::ranges::all_of(ZarrsOf(job), [&](auto& zarr) {
          return zarr.chunk_bytes() <= job.memory.chunk_bytes;
        });
    Fetching fetching(job, rank);
    size_t block = 0;
    for (size_t i = 0; i < job.transfers->steps(); ++i) {
      const TransferStep step = job.transfers->Step(i);
      for (const Transfer& transfer : step.to_start) fetching.Start(transfer);
      ASSERT_TRUE(!is_bounded || fetching.bytes() <= job.memory.transfer_bytes);
      for (const Region& region : step.arriving) fetching.Arrive(region);
      for (; block < step.end_block; ++block) {
        for (const PlannedChunk& chunk : plan.blocks[block].chunks) {
          ASSERT_TRUE(!job.placements[chunk.leaf] || fetching.CoversExactly(chunk));
        }
      }
      for (const Region& region : step.done) fetching.Drop(region);
    }
    EXPECT_EQ(block, plan.blocks.size());
    EXPECT_EQ(fetching.bytes(), 0);
  }
}

TEST(SplitIntoWindows, RegionsCoverExactlyTheChunksOfTheirWindow) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Job job = RandomJob(seed, 1 + seed % 3);
    const WritePlan plan = job.Plan(0);
    size_t next = 0;
    for (const Window& window : SplitIntoWindows(plan, job.contents.leaves, kMiB)) {
      const size_t first = next;
      int64_t uncovered = 0;
      uint64_t bytes = 0;
      for (; next < window.end_block; ++next) {
        bytes += plan.blocks[next].bytes;
        for (const PlannedChunk& chunk : plan.blocks[next].chunks) {
          const Box box =
              job.contents.leaves[chunk.leaf].array.zarr.grid().ClippedCell(chunk.index);
          uncovered += Volume(box.shape);
          ASSERT_TRUE(std::ranges::any_of(window.regions, [&](const Region& region) {
            return region.leaf == chunk.leaf && Contains(region.box, box);
          }));
        }
      }
      for (const Region& region : window.regions) uncovered -= Volume(region.box.shape);
      EXPECT_EQ(uncovered, 0);
      EXPECT_TRUE(bytes <= kMiB || window.end_block == first + 1);
    }
    EXPECT_EQ(next, plan.blocks.size());
  }
}

TEST(ChooseChunkShape, CutsLargeShardsAndMergesSmallOnesOfOneProcess) {
  const auto chunk = [](const Dims& shape, const Placement& placement) {
    return ChooseChunkShape(shape, 4, placement, 2 * kMiB);
  };
  EXPECT_EQ(chunk({4096, 1024}, {{2048, 1024}, {{0}, {1}}}), (Dims{512, 1024}));
  EXPECT_EQ(chunk({8, 16}, {{2, 16}, {{0}, {0}, {1}, {1}}}), (Dims{4, 16}));
  EXPECT_EQ(chunk({8, 16}, {{2, 16}, {{0}, {1}, {0}, {1}}}), (Dims{2, 16}));
  // A prime length is cut unevenly, unless a chunk would then reach into another's shard.
  EXPECT_EQ(chunk({1'000'003}, {{1'000'003}, {{0}}}), (Dims{500'002}));
  EXPECT_EQ(chunk({2'000'006}, {{1'000'003}, {{0}, {1}}}), (Dims{1'000'003}));
}

TEST(MemoryPlan, AddsUpToNoMoreThanTheLimit) {
  for (uint64_t limit = kMinMemoryLimit; limit < 64 * kGiB; limit = limit * 5 / 3) {
    for (int flags = 0; flags < 8; ++flags) {
      const MemoryPlan plan =
          MemoryPlan::For(limit, (flags & 1) != 0, (flags & 2) != 0, {}, (flags & 4) != 0);
      EXPECT_LE(plan.staging_bytes + plan.transfer_bytes + plan.encoding_bytes, limit);
      EXPECT_LT(plan.block_bytes, plan.staging_bytes);
    }
  }
  EXPECT_ERROR(MemoryPlan::For(kMinMemoryLimit - 1, false, false, {}), kInvalid, "memory_limit");
}

}  // namespace
}  // namespace shardkeep
