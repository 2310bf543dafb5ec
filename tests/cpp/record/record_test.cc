#include "record/record.h"

#include <gtest/gtest.h>

#include <tuple>

#include "base/budget.h"
#include "base/crc32c.h"
#include "base/zstd.h"
#include "load/read.h"
#include "open/open.h"
#include "support/errors.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

constexpr std::string_view kHeader = "SHARDKEEP\n\x01";

// A checkpoint that uses every field of the record.
Checkpoint SavedExample() {
  TestTree tree;
  tree.contents.metadata = R"({"epoch": 2})";
  const Container named{ContainerKind::kNamedTuple, "optax:State"};
  Array& keys = tree.AddArray({Key("key", KeyType::kString, named)}, DType::kUint32, {4, 2}).array;
  keys.form = ArrayForm::kJax;
  keys.key_impl = "threefry2x32";
  keys.sharding = std::make_shared<Sharding>(
      Sharding{{2, 1}, {"x", "y"}, {"Auto", "Explicit"}, {1, 0}, {{"x", "y"}, {}}});
  tree.AddArray({Key("-3", KeyType::kInteger)}, DType::kBfloat16, {});
  tree.AddArray(PathOf({"no", "elements"}), DType::kInt4, {0, 3});
  tree.Add({.path = PathOf({""}), .kind = LeafKind::kString, .text = std::string("\0\xff", 2)});
  tree.Add({.path = PathOf({"big"}), .kind = LeafKind::kInteger, .text = "-0x10000000000000000"});
  tree.Add({.path = PathOf({"empty"}), .kind = LeafKind::kEmpty, .empty = named});
  const Location where{MemoryStore::Create(), "tree"};
  SaveTree(where, tree, {.compression = Compression::kFast});
  return OpenCheckpoint(where);
}

std::string WithChecksum(std::string_view bytes) {
  ByteWriter out;
  out.Raw(bytes);
  out.U32(Crc32c(bytes));
  return out.Take();
}

auto FieldsOf(const Leaf& leaf) {
  const Array& array = leaf.array;
  return std::tuple(leaf.path, leaf.kind, leaf.text, leaf.empty, array.zarr, array.form,
                    array.key_impl, array.chunks, array.sharding ? *array.sharding : Sharding{});
}

TEST(Record, KeepsEveryField) {
  Contents contents = SavedExample();
  contents.metrics = R"({"loss": 1})";
  contents.leaves[0].array.chunks[0].padding = 1;
  const Record record = DecodeRecord(EncodeRecord(contents, {{"d/index", 7, 0xfedcba98}}));
  const auto header = [](const Contents& c) {
    return std::tie(c.id, c.started_ns, c.committed_ns, c.metadata, c.metrics, c.has_items,
                    c.files.at(0).path, c.files.at(0).size);
  };
  EXPECT_TRUE(header(record) == header(contents));
  EXPECT_TRUE(std::ranges::equal(record.leaves, contents.leaves, {}, FieldsOf, FieldsOf));
  EXPECT_EQ(record.leaves[0].array.sharding->device_ids, (Dims{1, 0}));
  EXPECT_EQ(record.leaves[0].path[0].parent().type_name, "optax:State");
  ASSERT_EQ(record.index_files.size(), 1);
  const FileDigest& file = record.index_files[0];
  EXPECT_TRUE(file.path == "d/index" && file.size == 7 && file.crc == 0xfedcba98);
}

TEST(Record, HasVersion2OnlyForAKindOfMemory) {
  Contents contents = SavedExample();
  EXPECT_EQ(DecodeRecord(EncodeRecord(contents, {})).version, 1);
  Sharding offloaded = *contents.leaves[0].array.sharding;
  offloaded.memory_kind = "pinned_host";
  contents.leaves[0].array.sharding = std::make_shared<Sharding>(offloaded);
  const Record record = DecodeRecord(EncodeRecord(contents, {}));
  EXPECT_EQ(record.version, 2);
  EXPECT_TRUE(std::ranges::equal(record.leaves, contents.leaves, {}, FieldsOf, FieldsOf));
}

TEST(Record, KeepsABodyThatIsCompressedInParts) {
  TestTree tree;
  tree.AddArray(PathOf({"noise"}), DType::kUint8, {3 * kMiB});
  Contents contents = SavedExample();
  contents.leaves[3].text = tree.elements[0];
  EXPECT_TRUE(DecodeRecord(EncodeRecord(contents, {})).leaves[3].text == tree.elements[0]);
}

TEST(Record, EveryTruncationAndEveryFlipIsCorrupt) {
  const std::string bytes = EncodeRecord(SavedExample(), {});
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_ERROR(DecodeRecord(bytes.substr(0, i)), kCorrupt, "") << i;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[i] = static_cast<char>(flipped[i] ^ 1 << bit);
      EXPECT_ERROR(DecodeRecord(flipped), kCorrupt, "") << i;
    }
  }
  EXPECT_ERROR(DecodeRecord(bytes + '\0'), kCorrupt, "checksum");
}

// As from a writer with a bug: the checksum is right, and the body is not.
TEST(Record, AWrongBodyIsRefusedOrSafeToRead) {
  Checkpoint checkpoint = SavedExample();
  const std::string bytes = EncodeRecord(checkpoint, {});
  const std::string body = ZstdDecompress(
      bytes.substr(kHeader.size(), bytes.size() - kHeader.size() - kCrcBytes), kMaxRecordBytes);
  const auto read = [&](const std::string& changed) {
    const Record record = DecodeRecord(WithChecksum(std::string(kHeader) + ZstdCompress(changed)));
    static_cast<Contents&>(checkpoint) = static_cast<const Contents&>(record);
    for (const Leaf& leaf : checkpoint.leaves) {
      const ReadRequest request{.leaf = &leaf, .visit = [](const ConstView& /*piece*/) {}};
      if (leaf.kind == LeafKind::kArray) ReadArrays(checkpoint, {&request, 1});
    }
  };
  read(body);
  for (size_t i = 0; i < body.size(); ++i) {
    EXPECT_ERROR(read(body.substr(0, i)), kCorrupt, "") << i;
    for (const int mask : {0x01, 0x06, 0x80}) {
      std::string changed = body;
      changed[i] = static_cast<char>(changed[i] ^ mask);
      const std::optional<Error> error = ErrorOf([&] { read(changed); });
      EXPECT_TRUE(!error || error->code() == ErrorCode::kCorrupt) << i << ": " << error->what();
    }
  }
}

TEST(Record, RefusesWhatAReaderCouldNotFollow) {
  const Contents whole = SavedExample();
  const auto decode_with = [&](const std::function<void(Contents&)>& change) {
    Contents contents = whole;
    change(contents);
    DecodeRecord(EncodeRecord(contents, {}));
  };
  EXPECT_ERROR(decode_with([](Contents& c) { c.files[0].path = "../x"; }), kCorrupt, "leaves the");
  EXPECT_ERROR(decode_with([](Contents& c) { c.files[0].size = 1; }), kCorrupt, "outside");
  EXPECT_ERROR(decode_with([](Contents& c) { c.leaves[0].array.chunks.clear(); }), kCorrupt,
               "every chunk of key");
  EXPECT_ERROR(decode_with([](Contents& c) { c.has_items = true; }), kCorrupt, "in no item");
  EXPECT_ERROR(decode_with([](Contents& c) { c.leaves[0].array.form = ArrayForm::kBytes; }),
               kCorrupt, "its form");
  EXPECT_ERROR(decode_with([](Contents& c) { c.leaves.insert(c.leaves.end(), 200, c.leaves[0]); }),
               kCorrupt, "overlaps");
}

// With metadata that costs all that is free, the padding is all that pays for the other fields.
TEST(Record, IsPaddedByJustWhatItsDecodingCosts) {
  Contents contents = SavedExample();
  contents.metadata = '"' + std::string(8 * kMiB, ',') + '"';
  contents.styles[""].handler = "handler";
  contents.attached = {{"attached"}};
  const std::string bytes = EncodeRecord(contents, {{"d/index"}});
  const Budget budget;
  DecodeRecord(bytes);
  EXPECT_ERROR(Budget::Spend(32 * Budget::kExpansion), kCorrupt, "limit");
}

TEST(Record, WhatNoBudgetCoversIsNotWritten) {
  Contents contents{.id = "a", .metadata = '"' + std::string(kMiB, 'm') + '"', .has_items = true};
  for (int item = 0; item < 40'000; ++item) {
    contents.leaves.push_back({.path = {Key(std::to_string(item))}});
  }
  EXPECT_ERROR(EncodeRecord(contents, {}), kInvalid, "above the limit of 32.0 GiB");
}

TEST(Record, ALaterVersionAsksForAnUpgrade) {
  EXPECT_ERROR(DecodeRecord(WithChecksum("SHARDKEEP\n\x03 anything")), kInvalid, "Upgrade");
}

}  // namespace
}  // namespace shardkeep
