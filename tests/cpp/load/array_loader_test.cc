#include "load/array_loader.h"

#include <gtest/gtest.h>

#include <set>

#include "array/piece_grid.h"
#include "open/open.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// As a device would: writes each piece, whole, into an array that it then returns.
std::string Assemble(ArrayLoader& loader, const Dims& shape, const Shards& shards,
                     uint64_t batch_bytes) {
  std::string elements(Volume(shape) * sizeof(float), '\0');
  const View whole = DenseView(Box::Whole(shape), AsMutableBytes(elements).data(), sizeof(float));
  std::set<const std::byte*> buffers;
  for (std::vector<LoadedPart> parts; !loader.done();) {
    parts = loader.Next();  // The batch before it lives until here.
    buffers.insert(parts.at(0).memory.get());
    for (const LoadedPart& part : parts) {
      EXPECT_LE(part.size(), batch_bytes);
      for (size_t i = 0; i < part.shards.size(); ++i) {
        Box box{shards.origins[part.shards[i]], shards.shape};
        if (!part.piece_shape.empty()) box.shape = part.piece_shape;
        std::ranges::transform(part.piece_start, box.origin, box.origin.begin(), std::plus());
        const std::byte* data = part.memory.get() + i * part.stride;
        CopyRegion(box, DenseView(box, data, sizeof(float)), whole, sizeof(float));
      }
    }
  }
  EXPECT_LE(buffers.size(), 2);
  return elements;
}

TEST(ArrayLoader, DeliversAnyShardsInBatchesThroughTwoBuffers) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Dims shape;
    Shards shards;
    for (int axis = 0; axis < 3; ++axis) {
      shards.shape.push_back(RandomBetween(random, 1, 37));
      shape.push_back(shards.shape.back() * RandomBetween(random, 1, 2));
    }
    const Grid grid(shape, shards.shape);
    for (int64_t i = 0; i < grid.size(); ++i) shards.origins.push_back(grid.Cell(i).origin);

    TestTree tree;
    tree.AddArray(PathOf({"w"}), DType::kFloat32, shape, seed);
    const Location where{MemoryStore::Create(), "tree"};
    SaveTree(where, tree, {.memory_limit = kMinMemoryLimit});
    const Checkpoint checkpoint = OpenCheckpoint(where);
    const uint64_t batch_bytes = 8 * kKiB << RandomBetween(random, 0, 5);
    ArrayLoader loader(checkpoint,
                       {{0, DType::kFloat32, std::make_shared<Shards>(shards), Residence::kDevice}},
                       {.batch_bytes = batch_bytes, .misalign = seed % 2 == 0});
    EXPECT_TRUE(Assemble(loader, shape, shards, batch_bytes) == tree.elements[0]);
  }
}

TEST(PieceGrid, PartsTileTheShardAndLaterPiecesMendTheOverlaps) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Dims shard = {RandomBetween(random, 1, 12), RandomBetween(random, 1, 12)};
    const Dims chunk = {RandomBetween(random, 1, 6), RandomBetween(random, 1, 6)};
    const int64_t most = RandomBetween(random, 1, 60);
    const PieceGrid pieces(shard, chunk, most);
    ASSERT_LE(Volume(pieces.piece_shape()), most);
    const Grid elements(shard, {1, 1});
    for (int64_t element = 0; element < elements.size(); ++element) {
      const Box place = elements.Cell(element);
      std::vector<int64_t> owners;
      int64_t last_writer = -1;
      for (int64_t i = 0; i < pieces.size(); ++i) {
        const Box piece{pieces.Part(i).origin, pieces.piece_shape()};
        ASSERT_TRUE(Contains(Box::Whole(shard), piece));
        if (Contains(pieces.Part(i), place)) owners.push_back(i);
        if (Contains(piece, place)) last_writer = i;
      }
      pieces.ForEachOverlap(place, [&](int64_t i) { owners.push_back(i); });
      ASSERT_EQ(owners, (std::vector{last_writer, last_writer}));
    }
  }
}

}  // namespace
}  // namespace shardkeep
