#include "tools/repair/repair.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "commit/commit.h"
#include "open/open.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"
#include "support/temp_dir.h"
#include "support/trees.h"
#include "tools/repair/in_place_repair.h"

namespace shardkeep {
namespace {

using FileList = std::vector<NamedBytes>;

FileList FilesBelow(const Location& folder, const std::vector<std::string>& without) {
  FileList files;
  for (const FileInfo& file : folder.store->Walk(folder.path)) {
    if (std::ranges::count(without, file.name) > 0) continue;
    files.push_back({file.name, folder.store->Get((folder / file.name).path, kGiB)});
  }
  return files;
}

FileList CorpusCase(const std::string& name, const std::vector<std::string>& without = {}) {
  const TempDir temp;
  const std::string command = fmt::format("tar -xzf '{}/corpus/{}.tar.gz' -C '{}'",
                                          SHARDKEEP_TEST_DATA, name, temp.path().string());
  EXPECT_EQ(std::system(command.c_str()), 0);
  return FilesBelow(temp.location() / name, without);
}

FileList OurStep(const std::vector<std::string>& without) {
  const Location step{MemoryStore::Create(), "step"};
  SaveTree(step, RandomTree(1, {.leaves = 3, .items = {"a", "b"}}));
  return FilesBelow(step, without);
}

// A tree that is rebuilt from names has its leaves in another order.
TestTree SortedByName(const TestTree& tree) {
  std::vector<size_t> order(tree.elements.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::sort(order, {}, [&](size_t i) { return NameOf(tree.contents.leaves[i].path); });
  TestTree sorted;
  for (const size_t i : order) {
    sorted.contents.leaves.push_back({tree.contents.leaves[i].path});
    sorted.elements.push_back(tree.elements[i] + tree.contents.leaves[i].text);
  }
  return sorted;
}

void ExpectSameValues(const Location& location, const TestTree& expected) {
  const TestTree actual = SortedByName(LoadTree(location));
  ASSERT_EQ(actual.elements, expected.elements);
  for (size_t i = 0; i < actual.elements.size(); ++i) {
    EXPECT_EQ(actual.contents.leaves[i].path, expected.contents.leaves[i].path);
  }
}

// Cuts the power at each operation of the repair's writing in turn.
void ExpectSafeToInterrupt(const FileList& files, bool has_directories = true) {
  for (int cut = 0;; ++cut) {
    const auto disk =
        MemoryStore::Create({{.abilities = AbilitiesOf(!has_directories), .parallelism = 1}});
    const Location place{disk, "checkpoint"};
    MakeDirectories(place);
    PutFiles(place, files, PutMode::kUnseen);
    SyncAncestors(place);
    const TestTree before = SortedByName(LoadTree(place));

    InPlaceRepair mend = PlanInPlaceRepair(OpenCheckpoint(place));
    ASSERT_FALSE(mend.stages.empty());
    const auto faulty = FaultyStore::Create(disk, {Fault::kDie, cut});
    mend.directory.store = faulty;
    const bool finished = !ErrorOf([&] { Apply(mend); });
    disk->PowerCut(finished ? 0 : cut);
    SCOPED_TRACE(fmt::format("cut {}: {}", cut, faulty->victim()));

    ExpectSameValues(place, before);
    for (const auto& [path, bytes] : mend.originals) {
      const auto holds_it = [&, &bytes = bytes](const Location& file) {
        return disk->Stat(file.path) && disk->Get(file.path, kGiB) == bytes;
      };
      const Location top{disk, mend.directory.path};
      EXPECT_TRUE(holds_it(top / path) || holds_it(top / mend.originals_folder / path)) << path;
    }
    if (!finished) Repair(place, {.in_place = true});
    ASSERT_EQ(Verify(place, {}).state, Health::kHealthy);
    if (finished) return ExpectSameValues(place, before);
  }
}

TEST(InPlaceRepair, NestedStoresBesideARoot) {
  ExpectSafeToInterrupt(CorpusCase("v0_4_1_mixed_nested_stores"));
}

TEST(InPlaceRepair, NestedStoresWithNoRoot) {
  ExpectSafeToInterrupt(CorpusCase("v0_4_1_nested_stores_only"));
}

TEST(InPlaceRepair, UnmergedStores) { ExpectSafeToInterrupt(CorpusCase("broken_merge_never_ran")); }

TEST(InPlaceRepair, UnmergedStoresInABucket) {
  ExpectSafeToInterrupt(CorpusCase("broken_merge_never_ran"), /*has_directories=*/false);
}

TEST(InPlaceRepair, WrongFlag) { ExpectSafeToInterrupt(CorpusCase("broken_zarr3_flag_wrong")); }

TEST(InPlaceRepair, ValuesInMsgpack) {
  ExpectSafeToInterrupt(CorpusCase("v0_4_4_ocdbt_merged", {"0/default/manifest.ocdbt"}));
}

TEST(InPlaceRepair, AbsentChunksOfZeros) {
  ExpectSafeToInterrupt(CorpusCase("v0_6_4_zarr3_zeros", {"_METADATA"}));
}

TEST(InPlaceRepair, OursFromTheCopyOfItsRecord) {
  ExpectSafeToInterrupt(OurStep({"_SHARDKEEP", "a/manifest.ocdbt", "b/_SHARDKEEP"}));
}

TEST(InPlaceRepair, OursFromTheRecordsOfItsItems) {
  ExpectSafeToInterrupt(OurStep({"_SHARDKEEP", "_SHARDKEEP.copy"}));
}

}  // namespace
}  // namespace shardkeep
