// Encodes and decodes one node of an OCDBT B-tree, for writer.cc and reader.cc. A leaf node holds
// keys and their values; an interior node points to the nodes below it.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ocdbt/columns.h"
#include "ocdbt/table.h"

namespace shardkeep::ocdbt {

// Where a B-tree node is stored, and what its parent says about it.
struct NodeRef {
  uint32_t file = 0;  // Indexes the file table of the parent.
  uint64_t offset = 0;
  uint64_t length = 0;
  std::string first_key;     // A lower bound of the keys below it.
  uint64_t prefix_size = 0;  // This much of `first_key` is left off those keys.
  // Totals over the subtree.
  uint64_t keys = 0;
  uint64_t tree_bytes = 0;
  uint64_t indirect_bytes = 0;
};

// A node of height 0 has entries, and any other has children. Keys are whole, and ascend.
struct Node {
  uint8_t height = 0;
  std::vector<FileName> files;
  std::vector<Entry> entries;
  std::vector<NodeRef> children;
};

// The values of `entries` index `files`; the node lists only the files that it uses.
std::string EncodeLeafNode(std::span<const Entry> entries, const std::vector<std::string>& files);

// The children are all in the file `path`, and have no prefix.
std::string EncodeInteriorNode(uint8_t height, std::span<const NodeRef> children,
                               std::string_view path);

// `key_prefix` and `path_base` are what the node inherits from its parent. Damage is kCorrupt.
Node DecodeNode(std::string_view stored, std::string_view key_prefix, std::string_view path_base);

// The columns that manifests and interior nodes share: a place and the totals for each of `refs`.
void WriteNodeRefs(std::span<const NodeRef> refs, ByteWriter& out);
void ReadNodeRefs(ByteReader& in, const std::vector<FileName>& files, std::span<NodeRef> refs);

}  // namespace shardkeep::ocdbt
