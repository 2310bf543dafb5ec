#include "checkpoint/save/derived.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/crc32c.h"
#include "base/json_text.h"
#include "checkpoint/orbax/layout.h"
#include "checkpoint/record.h"

namespace shardkeep {
namespace {

constexpr std::string_view kMarkerText = "Checkpoint committed by shardkeep.\n";

// The item as a checkpoint of its own.
Contents ItemContents(const Contents& step, std::span<const Leaf> leaves) {
  Contents item{step.id, step.started_ns, step.committed_ns, step.metadata};
  const size_t prefix_size = leaves[0].path[0].text.size() + 1;
  std::map<uint32_t, uint32_t> numbers;
  item.leaves.assign(leaves.begin(), leaves.end());
  for (Leaf& leaf : item.leaves) {
    leaf.path.erase(leaf.path.begin());
    for (ChunkRef& chunk : leaf.array.chunks) {
      const auto [number, added] = numbers.try_emplace(chunk.file, item.files.size());
      const DataFile& file = step.files[chunk.file];
      if (added) item.files.push_back({file.path.substr(prefix_size), file.size});
      chunk.file = number->second;
    }
  }
  return item;
}

FileDigest DigestOf(const NamedBytes& file) {
  return {file.path, file.bytes.size(), Crc32c(file.bytes)};
}

// Completes `files` with the record that vouches for them.
IndexFiles Sealed(const Contents& contents, std::vector<NamedBytes> files) {
  IndexFiles index{.derived = std::move(files),
                   .marker = {std::string(orbax::kCommitFileName), std::string(kMarkerText)}};
  std::vector<FileDigest> digests = {DigestOf(index.marker)};
  for (const NamedBytes& file : index.derived) digests.push_back(DigestOf(file));
  index.record = EncodeRecord(contents, digests);
  return index;
}

std::vector<NamedBytes> TreeFiles(const Contents& tree) {
  return OrbaxView(tree, {.nodes_path = fmt::format("d/{}-index", tree.id)});
}

std::vector<NamedBytes> StepFiles(const Contents& step) {
  std::vector<NamedBytes> files;
  JsonText handlers;
  const auto add_json = [&](const std::string& item, std::string_view file,
                            const std::string& json) {
    Leaf leaf{.kind = LeafKind::kJson};
    handlers.Add(item, JsonQuoted(OrbaxHandler({&leaf, 1})));
    files.push_back({JoinPath(item, file), json});
    files.push_back({JoinPath(item, orbax::kCommitFileName), std::string(kMarkerText)});
  };
  for (auto first = step.leaves.begin(); first != step.leaves.end();) {
    const std::string& name = first->path[0].text;
    const auto end = std::find_if(first, step.leaves.end(),
                                  [&](const Leaf& leaf) { return leaf.path[0].text != name; });
    if (first->kind == LeafKind::kJson) {
      add_json(name, orbax::kJsonItemName, first->text);
    } else {
      const Contents item = ItemContents(step, {first, end});
      handlers.Add(name, JsonQuoted(OrbaxHandler(item.leaves)));
      IndexFiles index = Sealed(item, TreeFiles(item));
      index.derived.push_back({std::string(kRecordName), std::move(index.record)});
      index.derived.push_back(std::move(index.marker));
      for (NamedBytes& file : index.derived) {
        files.push_back({JoinPath(name, file.path), std::move(file.bytes)});
      }
    }
    first = end;
  }
  if (!step.metrics.empty())
    add_json(std::string(orbax::kMetricsName), orbax::kMetricsName, step.metrics);
  files.push_back(StepMetadata(step, handlers.Object()));
  return files;
}

}  // namespace

NamedBytes StepMetadata(const Contents& contents, const std::string& handlers) {
  JsonText fields;
  fields.Add("item_handlers", handlers);
  fields.Add("metrics", "{}");
  fields.Add("performance_metrics", "{}");
  fields.Add("init_timestamp_nsecs", std::to_string(contents.started_ns));
  fields.Add("commit_timestamp_nsecs", std::to_string(contents.committed_ns));
  fields.Add("custom_metadata", contents.metadata.empty() ? "{}" : contents.metadata);
  return {std::string(orbax::kStepMetadataName), fields.Object()};
}

IndexFiles DeriveIndexFiles(const Contents& contents) {
  std::vector<NamedBytes> files = contents.has_items ? StepFiles(contents) : TreeFiles(contents);
  if (!contents.has_items) {
    files.push_back(StepMetadata(contents, JsonQuoted(OrbaxHandler(contents.leaves))));
  }
  IndexFiles index = Sealed(contents, std::move(files));
  index.derived.push_back({std::string(kRecordCopyName), index.record});
  return index;
}

std::string DataFilePath(std::string_view item, std::string_view id, int rank, size_t number) {
  return JoinPath(item, fmt::format("d/{}-{}-{}", id, rank, number));
}

}  // namespace shardkeep
