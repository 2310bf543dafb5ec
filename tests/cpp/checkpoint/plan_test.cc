#include "checkpoint/save/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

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
    return PlanWrites(contents, placements, {rank, processes}, memory, traits);
  }

  int processes = 1;
  StoreTraits traits;
  MemoryPlan memory = MemoryPlan::For(std::nullopt, false, false, traits);
  Contents contents;
  std::vector<std::shared_ptr<const Placement>> placements;
};

// Runs of neighbouring shards have the same holders, as the devices of one host do.
void AddRandomArray(Job& job, std::mt19937_64& random) {
  constexpr std::array<int64_t, 9> kExtents = {1, 2, 7, 16, 60, 127, 256, 1009, 40'000};
  Dims shape;
  Placement placement;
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
  job.Add(shape, random() % 5 == 0 ? nullptr : std::make_shared<Placement>(placement));
}

Job RandomJob(uint64_t seed, int processes) {
  std::mt19937_64 random(seed);
  Job job{processes, {.alignment = seed % 2 == 0 ? 1 : kPageBytes, .file_bytes = 12 * kMiB}};
  job.memory = MemoryPlan::For(kMiB << RandomBetween(random, 0, 7), false, false, job.traits);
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
    for (int flags = 0; flags < 4; ++flags) {
      const MemoryPlan plan = MemoryPlan::For(limit, (flags & 1) != 0, (flags & 2) != 0, {});
      EXPECT_LE(plan.staging_bytes + 2 * plan.window_bytes + plan.encoding_bytes, limit);
      EXPECT_LT(plan.block_bytes, plan.window_bytes);
    }
  }
  EXPECT_ERROR(MemoryPlan::For(kMinMemoryLimit - 1, false, false, {}), kInvalid, "memory_limit");
}

}  // namespace
}  // namespace shardkeep
