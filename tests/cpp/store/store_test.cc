#include <cstring>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "store/store_suite.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"

namespace shardkeep {
namespace {

using DirectoryStore = AnyStore;

TEST_P(DirectoryStore, NeedsTheParentDirectory) {
  Put("file", "x");
  EXPECT_ERROR(store_.Put(At("d/a"), "x", PutMode::kReplace), kStorage, "No such file");
  EXPECT_ERROR(store_.OpenWriter(At("d/a"), 0), kStorage, "No such file");
  EXPECT_ERROR(store_.MakeDirectory(At("d/e")), kStorage, "No such file");
  EXPECT_ERROR(store_.SyncDirectory(At("d")), kStorage, "No such file");
  EXPECT_ERROR(store_.MakeDirectory(At("file")), kStorage, "Not a directory");
}

TEST_P(DirectoryStore, RenamesOnlyOntoNothingOrAnEmptyDirectory) {
  for (const char* name : {"a/x", "full/y", "file"}) Put(name, "x");
  store_.MakeDirectory(At("empty"));
  store_.MakeDirectory(At("empty"));
  EXPECT_ERROR(store_.Rename(At("a"), At("full")), kExists, "full");
  EXPECT_ERROR(store_.Rename(At("a"), At("file")), kExists, "file");
  EXPECT_ERROR(store_.Rename(At("none"), At("b")), kNotFound, "none");
  store_.Rename(At("a"), At("b"));
  store_.Rename(At("b"), At("empty"));
  EXPECT_EQ(Names(store_.Walk(root_.path)), "empty/x file full/y ");
}

TEST_P(DirectoryStore, ExchangesDirectories) {
  for (const char* name : {"a/x", "b/y"}) Put(name, "x");
  if (!store_.CanExchange(At("a"))) GTEST_SKIP() << "this file system cannot exchange";
  store_.Exchange(At("a"), At("b"));
  EXPECT_EQ(Names(store_.List(root_.path, "")), "a/ b/ ");
  EXPECT_EQ(Names(store_.Walk(root_.path)), "a/y b/x ");
  EXPECT_ERROR(store_.Exchange(At("a"), At("none")), kNotFound, "none");
}

// Some are aligned for direct I/O and some are not, so both kinds meet within a large page.
TEST(LocalStore, KeepsBlocksThatShareAPageOfTheSystem) {
  const TempDir temp;
  const Location file = temp.location() / "file";
  constexpr size_t kBlocks = 200;
  const auto size_of = [](size_t block) { return (1 + block % 5) * kPageBytes; };
  std::vector<uint64_t> offsets(kBlocks);
  const auto writer = file.store->OpenWriter(file.path, 4 * kMiB);
  ParallelFor(kBlocks, 8, [&](size_t block, int /*worker*/) {
    const Buffer buffer(size_of(block) + 1);
    std::memset(buffer.data(), static_cast<int>(block + 1), buffer.size());
    offsets[block] = writer->Append({buffer.data() + block % 2, size_of(block)});
  });
  writer->Finish();
  const std::string stored = file.store->Get(file.path, kGiB);
  for (size_t block = 0; block < kBlocks; ++block) {
    const std::string expected(size_of(block), static_cast<char>(block + 1));
    EXPECT_TRUE(stored.substr(offsets[block], expected.size()) == expected) << block;
  }
}

std::vector<StoreKind> KindsWithDirectories() {
  return {{"local", [](const TempDir& temp) { return temp.location(); }},
          {"faulty",
           [](const TempDir& temp) {
             return Location{FaultyStore::Create(LocalStore()), temp.location().path};
           }},
          {"memory", [](const TempDir&) {
             return Location{MemoryStore::Create(), "root"};
           }}};
}

Location InMemoryBucket(const TempDir& /*unused*/) {
  return {MemoryStore::Create({.traits = {.abilities = kBucketAbilities}}), "root"};
}

INSTANTIATE_TEST_SUITE_P(, AnyStore, testing::ValuesIn(KindsWithDirectories()), KindName);
INSTANTIATE_TEST_SUITE_P(Flat, AnyStore, testing::Values(StoreKind{"memory", InMemoryBucket}),
                         KindName);
INSTANTIATE_TEST_SUITE_P(, DirectoryStore, testing::ValuesIn(KindsWithDirectories()), KindName);

}  // namespace
}  // namespace shardkeep
