#include "save/save.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "open/open.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"
#include "support/temp_dir.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// Several laps of the smallest ring, in blocks of uneven sizes.
TestTree LargerThanTheRing(uint64_t seed) {
  TestTree tree = RandomTree(seed, {.leaves = 10, .max_elements = 30'000});
  tree.AddArray(PathOf({"large"}), DType::kFloat32, {1009, 503}, seed);
  return tree;
}

TEST(Save, RandomTreesAndStepsComeBackFromEveryKindOfStore) {
  const TempDir disk;
  const std::vector<Location> roots = {
      disk.location(),
      {MemoryStore::Create(), ""},
      {MemoryStore::Create({.traits = {.abilities = kBucketAbilities}}), ""}};
  const std::vector<std::vector<std::string>> items = {{}, {"state"}, {"data", "model"}};
  for (const Location& root : roots) {
    for (uint64_t seed = 0; seed < 6; ++seed) {
      SCOPED_TRACE(root.Url() + ", seed " + std::to_string(seed));
      const TestTree tree = RandomTree(seed, {.items = items[seed % items.size()]});
      SaveTree(root / "tree", tree, {.overwrite = true});
      EXPECT_TRUE(SameTree(LoadTree(root / "tree"), tree));
      EXPECT_TRUE(OpenCheckpoint(root / "tree").problems.empty());
    }
  }
}

TEST(StagingRing, ReusesItsMemoryWithoutMixingBlocks) {
  uint64_t seed = 0;
  for (const Compression compression : {Compression::kNone, Compression::kFast}) {
    for (const uint64_t limit : {kMinMemoryLimit, kMinMemoryLimit + 12'345, 3 * kMiB}) {
      SCOPED_TRACE(++seed);
      const TestTree tree = LargerThanTheRing(seed);
      const Location where{
          MemoryStore::Create(
              {.traits = {.alignment = seed % 2 == 0 ? 1 : kPageBytes, .file_bytes = 700 * kKiB}}),
          "tree"};
      Save save(where, tree.input(), {.compression = compression, .memory_limit = limit});
      EXPECT_LE(save.staging_bytes(), limit);
      save.Capture(tree.sources());
      EXPECT_GT(save.Finish().bytes, save.staging_bytes());
      EXPECT_TRUE(SameTree(LoadTree(where), tree));
    }
  }
}

TEST(StagingRing, IsDoneWithEachWindowOnceItIsCaptured) {
  const TestTree tree = LargerThanTheRing(1);
  const Sources whole = tree.sources();
  const Location where{MemoryStore::Create(), "tree"};
  Save save(where, tree.input(), {.memory_limit = kMinMemoryLimit, .background = true});
  for (const Window& window : save.Windows(kMinMemoryLimit / 10)) {
    std::vector<std::vector<std::byte>> fetched;
    Sources sources;
    for (const auto& [leaf, box] : window.regions) {
      const size_t item_size = ItemSize(tree.contents.leaves[leaf].array.zarr.dtype);
      std::byte* data = fetched.emplace_back(Volume(box.shape) * item_size).data();
      CopyRegion(box, whole.at(leaf)[0], DenseView(box, data, item_size), item_size);
      sources[leaf].push_back(DenseView<const std::byte>(box, data, item_size));
    }
    save.Capture(window.end_block, sources);
    for (std::vector<std::byte>& bytes : fetched) std::ranges::fill(bytes, std::byte{0});
  }
  save.Finish();
  EXPECT_TRUE(SameTree(LoadTree(where), tree));
}

TEST(StagingRing, AFullDiskEndsTheCaptureAndLeavesNothing) {
  const TestTree tree = LargerThanTheRing(2);
  for (const int64_t at : {5, 8, 12, 20}) {
    SCOPED_TRACE(at);
    const auto disk = MemoryStore::Create();
    const Location where{FaultyStore::Create(disk, {Fault::kNoSpace, at}), "tree"};
    EXPECT_ERROR(SaveTree(where, tree, {.memory_limit = kMinMemoryLimit}), kStorage, "cannot save");
    EXPECT_TRUE(disk->List("", "").empty());
  }
}

TEST(Save, OneThatIsDroppedLeavesNothing) {
  const TestTree tree = RandomTree(3);
  const auto disk = MemoryStore::Create();
  Save({disk, "tree"}, tree.input(), {}).Capture(tree.sources());
  EXPECT_TRUE(disk->List("", "").empty());
}

TEST(Save, OfTwoThatOverlapTheFirstToFinishWins) {
  const TestTree slow = RandomTree(4);
  const TestTree quick = RandomTree(5);
  for (const bool has_directories : {true, false}) {
    const Location where{
        MemoryStore::Create({.traits = {.abilities = AbilitiesOf(!has_directories)}}), "tree"};
    Save save(where, slow.input(), {});
    save.Capture(slow.sources());
    SaveTree(where, quick);
    EXPECT_ERROR(save.Finish(), kExists, "tree");
    EXPECT_TRUE(SameTree(LoadTree(where), quick));
  }
}

}  // namespace
}  // namespace shardkeep
