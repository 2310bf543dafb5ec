#include "ocdbt/writer.h"

#include <span>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "ocdbt/manifest.h"

namespace shardkeep::ocdbt {
namespace {

// About what a node takes for each record, besides its key and its inline value.
constexpr uint64_t kEncodedRecordBytes = 16;

uint64_t Weight(const Entry& entry) {
  return kEncodedRecordBytes + entry.key.size() +
         (entry.value.inline_bytes ? entry.value.size() : 0);
}

uint64_t Weight(const NodeRef& child) { return kEncodedRecordBytes + child.first_key.size(); }

// Cuts `records` into the runs that become nodes. A run has two records or more wherever there are
// two left, so each level of the tree is smaller than the one below.
template <typename Record>
std::vector<std::span<const Record>> Runs(const std::vector<Record>& records, uint64_t node_bytes) {
  std::vector<std::span<const Record>> runs;
  for (std::span<const Record> rest = records; !rest.empty();) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < std::min<size_t>(rest.size(), kMaxNodeEntries); ++count) {
      bytes += Weight(rest[count]);
      if (bytes > node_bytes && count >= 2) break;
    }
    runs.push_back(rest.first(count));
    rest = rest.subspan(count);
  }
  return runs;
}

void CheckEntries(const std::vector<Entry>& entries) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [key, value] = entries[i];
    SK_CHECK(i == 0 || entries[i - 1].key < key);
    SK_CHECK(!value.inline_bytes || value.size() <= kMaxInlineBytes);
    if (key.size() > kMaxNameBytes) {
      Fail(ErrorCode::kInvalid, "the name that starts with {} is longer than the limit of {} bytes",
           Printable(key.substr(0, 60)), kMaxNameBytes);
    }
  }
}

NodeRef Append(const std::string& node, const std::string& first_key, std::string& nodes) {
  const uint64_t offset = nodes.size();
  nodes += node;
  return {
      .offset = offset, .length = node.size(), .first_key = first_key, .tree_bytes = node.size()};
}

// The leaf nodes of one batch, with offsets from the first of them.
struct Leaves {
  std::string nodes;
  std::vector<NodeRef> refs;
  std::string last_key;
};

Leaves EncodeLeaves(const std::vector<Entry>& entries, const std::vector<std::string>& files,
                    uint64_t node_bytes) {
  CheckEntries(entries);
  Leaves leaves;
  for (const auto run : Runs(entries, node_bytes)) {
    NodeRef ref = Append(EncodeLeafNode(run, files), run.front().key, leaves.nodes);
    ref.keys = run.size();
    for (const Entry& entry : run) {
      if (!entry.value.inline_bytes) ref.indirect_bytes += entry.value.length;
    }
    leaves.refs.push_back(std::move(ref));
    leaves.last_key = run.back().key;
  }
  return leaves;
}

std::vector<NodeRef> AppendLeaves(const Batches& batches, uint64_t node_bytes, std::string& nodes) {
  std::vector<Leaves> encoded(batches.count);
  ParallelFor(batches.count, ComputeThreads(), [&](size_t batch, int /*worker*/) {
    encoded[batch] = EncodeLeaves(batches.make(batch), batches.files, node_bytes);
  });
  size_t size = 0;
  for (const Leaves& leaves : encoded) size += leaves.nodes.size();
  nodes.reserve(size + size / 64);  // With room for the levels above.

  std::vector<NodeRef> level;
  std::string last_key;
  for (Leaves& batch : encoded) {
    Leaves leaves = std::move(batch);
    if (leaves.refs.empty()) continue;
    SK_CHECK(level.empty() || last_key < leaves.refs.front().first_key);
    last_key = std::move(leaves.last_key);
    for (NodeRef& ref : leaves.refs) {
      ref.offset += nodes.size();
      level.push_back(std::move(ref));
    }
    nodes += leaves.nodes;
  }
  return level;
}

NodeRef AppendInterior(std::span<const NodeRef> children, const Root& root, std::string& nodes) {
  NodeRef ref = Append(EncodeInteriorNode(root.height, children, root.file.path),
                       children.front().first_key, nodes);
  for (const NodeRef& child : children) {
    ref.keys += child.keys;
    ref.tree_bytes += child.tree_bytes;
    ref.indirect_bytes += child.indirect_bytes;
  }
  return ref;
}

}  // namespace

// Builds the B-tree from the bottom up:
//   1. Encode the leaf nodes of the batches in parallel, and join them in key order.
//   2. Add a level of interior nodes over the level below, until a level has one node, the root.
//   3. Encode the manifest, which points to the root.
EncodedStore EncodeStore(const Batches& batches, const std::string& nodes_path, int64_t time_ns,
                         uint64_t node_bytes) {
  EncodedStore store;
  std::vector<NodeRef> level = AppendLeaves(batches, node_bytes, store.nodes);
  if (level.empty()) return {.manifest = EncodeManifest(std::nullopt, time_ns)};
  Root root{.file = {nodes_path}};
  while (level.size() > 1) {
    ++root.height;
    std::vector<NodeRef> above;
    for (const auto run : Runs(level, node_bytes)) {
      above.push_back(AppendInterior(run, root, store.nodes));
    }
    level = std::move(above);
  }
  root.node = level.front();
  store.manifest = EncodeManifest(root, time_ns);
  return store;
}

}  // namespace shardkeep::ocdbt
