// The promises of store.h, checked on every kind of store.

#include "store/store.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "store/faulty_store.h"
#include "store/memory_store.h"
#include "support/errors.h"
#include "support/temp_dir.h"

namespace shardkeep {
namespace {

class AnyStore : public testing::TestWithParam<std::string> {
 protected:
  AnyStore() : root_(Open(GetParam())), store_(*root_.store) { MakeDirectories(root_); }

  Location Open(const std::string& kind) const {
    if (kind == "local") return temp_.location();
    if (kind == "faulty") return {FaultyStore::Create(LocalStore()), temp_.location().path};
    return {MemoryStore::Create({.traits = {.has_directories = kind == "memory"}}), "root"};
  }

  std::string At(std::string_view name) const { return (root_ / name).path; }
  std::string Get(std::string_view name) { return store_.Get(At(name), kGiB); }

  void Put(std::string_view name, std::string_view contents, PutMode mode = PutMode::kUnseen) {
    MakeDirectories((root_ / name).Parent());
    store_.Put(At(name), contents, mode);
  }

  static std::string Names(const std::vector<FileInfo>& entries) {
    std::string names;
    for (const FileInfo& entry : entries) names += entry.name + (entry.is_directory ? "/ " : " ");
    return names;
  }

  TempDir temp_;
  Location root_;
  Store& store_;
};

using DirectoryStore = AnyStore;

TEST_P(AnyStore, GetsWhatWasPut) {
  for (const PutMode mode : {PutMode::kExclusive, PutMode::kReplace, PutMode::kUnseen}) {
    const std::string contents(3 - static_cast<size_t>(mode), '\0');
    Put("a", contents, mode);
    EXPECT_EQ(Get("a"), contents);
  }
  Put("a", "");
  EXPECT_EQ(Get("a"), "");
  EXPECT_EQ(Names(store_.Walk(root_.path)), "a ");
}

TEST_P(AnyStore, GetNamesWhatIsMissingOrTooLarge) {
  Put("d/a", "12345");
  EXPECT_ERROR(Get("b"), kNotFound, store_.Url(At("b")));
  EXPECT_ERROR(Get("d"), kNotFound, "");
  EXPECT_ERROR(Get("d/a/b"), kNotFound, "");
  EXPECT_ERROR(store_.OpenReader(At("b")), kNotFound, "");
  EXPECT_ERROR(store_.Get(At("d/a"), 4), kCorrupt, "limit of 4");
}

TEST_P(AnyStore, OneOfRacingExclusivePutsWins) {
  std::atomic<int> losers = 0;
  std::atomic<size_t> winner = 0;
  ParallelFor(8, 8, [&](size_t i, int) {
    const auto error = ErrorOf([&] { Put("a", std::to_string(i), PutMode::kExclusive); });
    if (!error) winner = i;
    if (error && error->code() == ErrorCode::kExists) ++losers;
  });
  EXPECT_EQ(losers, 7);
  EXPECT_EQ(Get("a"), std::to_string(winner));
  EXPECT_EQ(Names(store_.Walk(root_.path)), "a ");
}

TEST_P(AnyStore, StatsAndListsByName) {
  for (const char* name : {"b", "ab/y/z", "ab/x", "a", "ab.c"}) Put(name, "123");
  EXPECT_EQ(Names(store_.List(root_.path, "")), "a ab/ ab.c b ");
  EXPECT_EQ(Names(store_.List(root_.path, "ab")), "ab/ ab.c ");
  EXPECT_EQ(Names(store_.Walk(root_.path)), "a ab.c ab/x ab/y/z b ");
  EXPECT_EQ(Names(store_.List(At("none"), "")), "");
  EXPECT_EQ(Names(store_.List(At("a"), "")), "");
  const FileInfo info = store_.Stat(At("ab/x")).value();
  EXPECT_EQ(info.name, "x");
  EXPECT_EQ(info.size, 3);
  EXPECT_GT(info.modified_ns, 0);
  EXPECT_TRUE(store_.Stat(At("ab")).value().is_directory);
  EXPECT_FALSE(store_.Stat(At("none")));
}

TEST_P(AnyStore, ReadsIntoPartsAndRefusesToReadPastTheEnd) {
  Put("a", "0123456789");
  const auto reader = store_.OpenReader(At("a"));
  std::string first(2, ' ');
  std::string second(5, ' ');
  const std::array parts = {AsMutableBytes(first), MutableBytes(), AsMutableBytes(second)};
  reader->Read(3, parts);
  EXPECT_EQ(first + "|" + second, "34|56789");
  EXPECT_ERROR(reader->Read(4, parts), kCorrupt, "has 10 bytes");
  EXPECT_ERROR(reader->Read(UINT64_MAX, parts), kCorrupt, "has 10 bytes");
}

TEST_P(AnyStore, ConcurrentBlocksLandWhereAppendSays) {
  constexpr size_t kBlockBytes = 512 * kKiB;
  std::array<uint64_t, 6> offsets{};
  const auto writer = store_.OpenWriter(At("a"), 8 * kBlockBytes);
  ParallelFor(offsets.size(), 3, [&](size_t i, int) {
    const Buffer block(kBlockBytes);
    std::fill_n(block.data(), kBlockBytes, static_cast<std::byte>('a' + i));
    offsets[i] = writer->Append({block.data(), kBlockBytes});
  });
  EXPECT_EQ(writer->Append(AsBytes("end")), 6 * kBlockBytes);
  writer->Finish();

  EXPECT_EQ(store_.Stat(At("a")).value().size, 6 * kBlockBytes + 3);
  Buffer buffer;
  const MutableBytes block = buffer.Reserve(kBlockBytes);
  for (size_t i = 0; i < offsets.size(); ++i) {
    store_.OpenReader(At("a"))->ReadInto(offsets[i], block);
    EXPECT_TRUE(AsText(block) == std::string(kBlockBytes, static_cast<char>('a' + i)));
  }
}

TEST_P(AnyStore, RemovalCanRunAgain) {
  for (const char* name : {"d/a", "d/e/b", "dd"}) Put(name, "x");
  store_.Remove(At("d"));
  store_.Remove(At("d/a"));
  store_.Remove(At("d/a"));
  EXPECT_EQ(Names(store_.Walk(root_.path)), "d/e/b dd ");
  store_.RemoveAll(At("d"));
  store_.RemoveAll(At("d"));
  EXPECT_EQ(Names(store_.List(root_.path, "")), "dd ");
}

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

std::string KindName(const testing::TestParamInfo<std::string>& kind) { return kind.param; }

INSTANTIATE_TEST_SUITE_P(, AnyStore, testing::Values("local", "faulty", "memory", "bucket"),
                         KindName);
INSTANTIATE_TEST_SUITE_P(, DirectoryStore, testing::Values("local", "faulty", "memory"), KindName);

}  // namespace
}  // namespace shardkeep
