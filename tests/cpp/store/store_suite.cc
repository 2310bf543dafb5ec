#include "store/store_suite.h"

#include <array>
#include <atomic>
#include <cstring>
#include <tuple>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "support/errors.h"

namespace shardkeep {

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
  std::byte byte{};
  EXPECT_ERROR(Get("b"), kNotFound, store_.Url(At("b")));
  EXPECT_ERROR(Get("d"), kNotFound, "");
  EXPECT_ERROR(Get("d/a/b"), kNotFound, "");
  EXPECT_ERROR(store_.OpenReader(At("b"))->ReadInto(0, {&byte, 1}), kNotFound, "");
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

TEST_P(AnyStore, ALinkOutlivesAndNeverChangesItsOriginal) {
  Put("a", "123");
  for (const char* name : {"b", "c", "d"}) ASSERT_TRUE(store_.Link(At("a"), At(name)));
  Put("b", "put", PutMode::kUnseen);
  store_.OpenWriter(At("c"), 0)->Finish();
  EXPECT_EQ(Get("a") + Get("b") + Get("c"), "123put");
  store_.Remove(At("a"));
  EXPECT_EQ(Get("d"), "123");
  EXPECT_ERROR(std::ignore = store_.Link(At("a"), At("e")), kNotFound, store_.Url(At("a")));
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
  EXPECT_ERROR(reader->Read(10, parts), kCorrupt, "has 10 bytes");
  EXPECT_ERROR(reader->Read(UINT64_MAX, parts), kCorrupt, "has 10 bytes");
}

TEST_P(AnyStore, ConcurrentBlocksLandWhereAppendSays) {
  // Together they are more than two parts of an upload, and none is as large as the smallest part.
  constexpr size_t kBlockBytes = 3 * kMiB;
  std::array<uint64_t, 6> offsets{};
  const auto writer = store_.OpenWriter(At("a"), 8 * kBlockBytes);
  ParallelFor(offsets.size(), 3, [&](size_t i, int) {
    const Buffer block(kBlockBytes);
    std::memset(block.data(), static_cast<int>('a' + i), kBlockBytes);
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

TEST_P(AnyStore, WritesAnEmptyFileAndOneOfSeveralSmallBlocks) {
  store_.OpenWriter(At("empty"), 0)->Finish();
  EXPECT_EQ(Get("empty"), "");
  const std::string block(5000, 'x');
  const auto writer = store_.OpenWriter(At("a"), 0);
  writer->Append(AsBytes("first"));
  writer->Append(AsBytes(block));
  writer->Finish();
  EXPECT_EQ(Get("a"), "first" + block);
}

TEST_P(AnyStore, TakesAnyPrintableName) {
  const std::string name = "a b/größe 模型/50%25+#?&=<*>";
  Put(name, "x");
  EXPECT_EQ(Get(name), "x");
  EXPECT_EQ(Names(store_.List(At("a b"), "grö")), "größe 模型/ ");
  EXPECT_EQ(Names(store_.Walk(root_.path)), name + " ");
  store_.RemoveAll(At("a b"));
  EXPECT_FALSE(store_.Stat(At(name)));
}

}  // namespace shardkeep
