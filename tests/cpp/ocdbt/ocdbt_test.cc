#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/budget.h"
#include "base/error.h"
#include "ocdbt/envelope.h"
#include "ocdbt/manifest.h"
#include "ocdbt/reader.h"
#include "ocdbt/writer.h"
#include "support/errors.h"
#include "support/memory_store.h"

namespace shardkeep::ocdbt {
namespace {

using testing::HasSubstr;

Table NumberedTable(uint32_t count) {
  Table table{.files = {"d/unused", "d/one", "sub/d/two"}};
  for (uint32_t i = 0; i < count; ++i) {
    Value value{.file = i % 3, .offset = uint64_t{i} << 30, .length = i};
    if (value.file == 0) value = {.inline_bytes = std::to_string(i)};
    table.entries.push_back({fmt::format("w/{:04}", i), value});
  }
  return table;
}

// The last batch may be empty.
Batches InBatches(const Table& table) {
  constexpr size_t kKeys = 25;
  return {table.files, table.entries.size() / kKeys + 1, [table](size_t batch) {
            const auto rest = std::span(table.entries).subspan(batch * kKeys);
            const auto own = rest.first(std::min(rest.size(), size_t{kKeys}));
            return std::vector(own.begin(), own.end());
          }};
}

std::vector<std::string> Lines(const Table& table) {
  std::vector<std::string> lines;
  lines.reserve(table.entries.size());
  for (const auto& [key, value] : table.entries) {
    lines.push_back(value.inline_bytes ? key + "=" + *value.inline_bytes
                                       : fmt::format("{} {} {} {}", key, table.files.at(value.file),
                                                     value.offset, value.length));
  }
  return lines;
}

Index Reread(const EncodedStore& encoded) {
  const Location folder{MemoryStore::Create(), ""};
  folder.store->Put(std::string(kManifestName), encoded.manifest, PutMode::kReplace);
  folder.store->Put("nodes", encoded.nodes, PutMode::kReplace);
  return ReadIndex(folder);
}

TEST(Ocdbt, RoundTripsAtEveryHeight) {
  for (const uint32_t count : {0, 1, 2, 3, 200}) {
    for (const uint64_t node_bytes : {1, 100, 100'000}) {
      const Table table = NumberedTable(count);
      const Index index = Reread(EncodeStore(InBatches(table), "nodes", 1, node_bytes));
      EXPECT_TRUE(index.gaps.empty());
      EXPECT_EQ(Lines(index.table), Lines(table));
    }
  }
}

TEST(Ocdbt, AFlippedBitLosesExactlyTheKeysOfItsGap) {
  const Table table = NumberedTable(30);
  const EncodedStore whole = EncodeStore(InBatches(table), "nodes", 1, 100);
  for (size_t at = 0; at < whole.nodes.size(); at += 7) {
    EncodedStore damaged = whole;
    damaged.nodes[at] ^= 1;
    const Index index = Reread(damaged);
    ASSERT_EQ(index.gaps.size(), 1);
    Table rest = table;
    std::erase_if(rest.entries,
                  [&](const Entry& entry) { return index.gaps[0].Touches(entry.key); });
    EXPECT_LT(rest.entries.size(), table.entries.size());
    EXPECT_EQ(Lines(index.table), Lines(rest));
  }
}

TEST(Ocdbt, RefusesNodesOutsideTheStore) {
  for (const char* path : {"../nodes", "/nodes", "d/../../nodes"}) {
    const Index index = Reread(EncodeStore(InBatches(NumberedTable(1)), path, 1));
    ASSERT_EQ(index.gaps.size(), 1);
    EXPECT_THAT(index.gaps[0].reason, HasSubstr("outside"));
  }
}

TEST(Ocdbt, ReadsASharedNodeOnce) {
  const Table table = NumberedTable(1);
  std::string nodes = EncodeLeafNode(table.entries, table.files);
  Root root{.file = {"nodes"}, .node = {.length = nodes.size()}};
  // As a tree, this would have 2^60 leaves.
  while (root.height < 60) {
    std::vector<NodeRef> twins(2, root.node);
    twins[0].first_key = "w";
    twins[1].first_key = std::string(++root.height, 'x');
    const std::string parent = EncodeInteriorNode(root.height, twins, "nodes");
    root.node = {.offset = nodes.size(), .length = parent.size()};
    nodes += parent;
  }
  const Index index = Reread({EncodeManifest(root, 1), nodes});
  EXPECT_EQ(Lines(index.table), Lines(table));
  EXPECT_EQ(index.gaps.size(), 60);
}

TEST(Ocdbt, RefusesKeysThatExpandBeyondReason) {
  constexpr size_t kCount = 200'000;
  constexpr size_t kShared = 60'000;
  ByteWriter body;
  body.U8(0);
  WriteFileTable({}, body);
  body.Varint(kCount);
  for (size_t i = 1; i < kCount; ++i) body.Varint(kShared);
  body.Varint(kShared);
  for (size_t i = 1; i < kCount; ++i) body.Varint(1);
  const Budget budget;
  EXPECT_ERROR(DecodeNode(Seal(Magic::kNode, body.view()), "", ""), kCorrupt, "limit");
}

TEST(Ocdbt, RefusesToWriteAnOverlongKey) {
  const Table table{.entries = {{std::string(70'000, 'k'), {.inline_bytes = ""}}}};
  EXPECT_ERROR(EncodeStore(InBatches(table), "nodes", 1), kInvalid, "65535");
}

}  // namespace
}  // namespace shardkeep::ocdbt
