#include "ocdbt/node.h"

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "ocdbt/envelope.h"

namespace shardkeep::ocdbt {
namespace {

constexpr std::array kRefColumns = {&NodeRef::offset, &NodeRef::length, &NodeRef::keys,
                                    &NodeRef::tree_bytes, &NodeRef::indirect_bytes};

std::vector<std::string> ReadKeys(const NameReader& names, ByteReader& in,
                                  std::string_view prefix) {
  std::vector<std::string> keys = names.ReadTails(in, prefix);
  if (std::ranges::adjacent_find(keys, std::greater_equal()) != keys.end()) {
    Fail(ErrorCode::kCorrupt, "its keys are out of order");
  }
  return keys;
}

std::vector<Entry> ReadEntries(ByteReader& in, std::vector<std::string> keys,
                               const std::vector<FileName>& files) {
  const Column sizes = ReadColumn(in, keys.size());
  const Column is_indirect = ReadColumn(in, keys.size(), 1);
  const size_t indirect_count = std::ranges::count(is_indirect, 1U);
  const Column file_indices = ReadFileColumn(in, indirect_count, files);
  const Column offsets = ReadColumn(in, indirect_count);

  std::vector<Entry> entries(keys.size());
  for (size_t i = 0, indirect = 0; i < keys.size(); ++i) {
    entries[i].key = std::move(keys[i]);
    Value& value = entries[i].value;
    value.length = sizes[i];
    if (is_indirect[i] == 0) {
      const std::string_view bytes = in.Raw(sizes[i]);
      Budget::Spend(bytes.size());
      value.inline_bytes.emplace(bytes);
    } else {
      value.file = static_cast<uint32_t>(file_indices[indirect]);
      value.offset = offsets[indirect++];
    }
  }
  return entries;
}

}  // namespace

void WriteNodeRefs(std::span<const NodeRef> refs, ByteWriter& out) {
  for (const NodeRef& ref : refs) out.Varint(ref.file);
  for (const auto field : kRefColumns) {
    for (const NodeRef& ref : refs) out.Varint(ref.*field);
  }
}

void ReadNodeRefs(ByteReader& in, const std::vector<FileName>& files, std::span<NodeRef> refs) {
  const Column file_indices = ReadFileColumn(in, refs.size(), files);
  for (size_t i = 0; i < refs.size(); ++i) refs[i].file = static_cast<uint32_t>(file_indices[i]);
  for (const auto field : kRefColumns) {
    for (NodeRef& ref : refs) ref.*field = in.Varint();
  }
}

std::string EncodeLeafNode(std::span<const Entry> entries, const std::vector<std::string>& files) {
  std::vector<std::string_view> keys;
  std::vector<std::string_view> used_files;
  std::unordered_map<uint32_t, size_t> renumbered;
  ByteWriter file_column;
  ByteWriter offset_column;
  keys.reserve(entries.size());
  for (const auto& [key, value] : entries) {
    keys.push_back(key);
    if (value.inline_bytes) continue;
    const auto [place, is_new] = renumbered.try_emplace(value.file, used_files.size());
    if (is_new) used_files.push_back(files.at(value.file));
    file_column.Varint(place->second);
    offset_column.Varint(value.offset);
  }

  ByteWriter out;
  out.U8(0);
  WriteFileTable(used_files, out);
  out.Varint(entries.size());
  NameWriter(keys, out).WriteTails(out);
  for (const Entry& entry : entries) out.Varint(entry.value.size());
  for (const Entry& entry : entries) out.Varint(entry.value.inline_bytes ? 0 : 1);
  out.Raw(file_column.view());
  out.Raw(offset_column.view());
  for (const Entry& entry : entries) {
    if (entry.value.inline_bytes) out.Raw(*entry.value.inline_bytes);
  }
  return Seal(Magic::kNode, out.view());
}

std::string EncodeInteriorNode(uint8_t height, std::span<const NodeRef> children,
                               std::string_view path) {
  std::vector<std::string_view> keys;
  keys.reserve(children.size());
  for (const NodeRef& child : children) keys.push_back(child.first_key);

  ByteWriter out;
  out.U8(height);
  WriteFileTable({&path, 1}, out);
  out.Varint(children.size());
  const NameWriter names(keys, out);
  for (const NodeRef& child : children) out.Varint(child.prefix_size);
  names.WriteTails(out);
  WriteNodeRefs(children, out);
  return Seal(Magic::kNode, out.view());
}

Node DecodeNode(std::string_view stored, std::string_view key_prefix, std::string_view path_base) {
  const std::string body = Unseal(Magic::kNode, stored);
  ByteReader in(body);
  Node node;
  node.height = in.U8();
  node.files = ReadFileTable(in, path_base);
  const size_t count = in.Bounded(kMaxNodeEntries);
  if (count == 0) Fail(ErrorCode::kCorrupt, "it has no entries");
  const NameReader names(in, count);
  if (node.height == 0) {
    node.entries = ReadEntries(in, ReadKeys(names, in, key_prefix), node.files);
  } else {
    const Column prefix_sizes = ReadColumn(in, count, kMaxNameBytes);
    for (std::string& key : ReadKeys(names, in, key_prefix)) {
      const uint64_t prefix_size = key_prefix.size() + prefix_sizes[node.children.size()];
      if (prefix_size > key.size()) Fail(ErrorCode::kCorrupt, "a key is shorter than its prefix");
      node.children.push_back({.first_key = std::move(key), .prefix_size = prefix_size});
    }
    ReadNodeRefs(in, node.files, node.children);
  }
  in.ExpectEnd();
  return node;
}

}  // namespace shardkeep::ocdbt
