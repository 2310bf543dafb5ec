#include "formats/orbax/index/index_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/crc32c.h"
#include "base/json.h"
#include "record/file_names.h"
#include "record/record.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

constexpr std::string_view kMarkerText = "Checkpoint committed by shardkeep.\n";

// The item as a checkpoint of its own.
Contents ItemContents(const Contents& step, std::span<const Leaf> leaves) {
  Contents item{step.id, step.started_ns, step.committed_ns, step.metadata};
  const std::string prefix = leaves[0].path[0].text() + "/";
  const size_t prefix_size = prefix.size();
  if (const auto style = step.styles.find(leaves[0].path[0].text()); style != step.styles.end()) {
    item.styles[""] = style->second;
  }
  for (const auto& [path, size, crc] : step.attached) {
    if (path.starts_with(prefix)) item.attached.push_back({path.substr(prefix_size), size, crc});
  }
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
  IndexFiles index{.others = std::move(files),
                   .marker = {std::string(orbax::kCommitFileName), std::string(kMarkerText)},
                   .attached = contents.attached};
  std::vector<FileDigest> digests = {DigestOf(index.marker)};
  for (const NamedBytes& file : index.others) digests.push_back(DigestOf(file));
  index.record = EncodeRecord(contents, digests);
  return index;
}

// Zarr v2 knows no checksums, so Orbax is shown each chunk without its own.
Contents InZarr2(Contents tree) {
  for (Leaf& leaf : tree.leaves) {
    const size_t codecs = leaf.array.zarr.codecs.size();
    leaf.array.zarr = AsZarr2(leaf.array.zarr);
    if (leaf.array.zarr.codecs.size() == codecs) continue;
    for (ChunkRef& chunk : leaf.array.chunks) chunk.length -= kCrcBytes;
  }
  return tree;
}

std::string JsonName(const ItemStyle& style) {
  return style.json_name.empty() ? std::string(orbax::kJsonItemName) : style.json_name;
}

std::vector<NamedBytes> TreeFiles(const Contents& tree) {
  const ItemStyle& style = StyleOf(tree, "");
  if (style.custom) return {};
  if (!style.json_name.empty() && tree.leaves.size() == 1) {
    return {{style.json_name, tree.leaves[0].text}};
  }
  const TreeIndexOptions options{.nodes_path = fmt::format("d/{}-index", tree.id),
                                 .ocdbt = !style.chunk_files};
  return style.zarr2 ? OrbaxTreeIndex(InZarr2(tree), options) : OrbaxTreeIndex(tree, options);
}

template <typename Visit>
void ForEachItem(const Contents& step, Visit visit) {
  for (auto first = step.leaves.begin(); first != step.leaves.end();) {
    const std::string& name = first->path[0].text();
    const auto end = std::find_if(first, step.leaves.end(),
                                  [&](const Leaf& leaf) { return leaf.path[0].text() != name; });
    visit(name, std::span<const Leaf>(first, end));
    first = end;
  }
}

std::vector<NamedBytes> StepFiles(const Contents& step) {
  std::vector<NamedBytes> files;
  const auto add_marker = [&](std::string_view item) {
    std::string path = JoinPath(item, orbax::kCommitFileName);
    if (std::ranges::binary_search(step.attached, path, {}, &FileDigest::path)) return;
    files.push_back({std::move(path), std::string(kMarkerText)});
  };
  ForEachItem(step, [&](const std::string& name, std::span<const Leaf> leaves) {
    if (leaves[0].kind == LeafKind::kJson) {
      files.push_back({JoinPath(name, JsonName(StyleOf(step, name))), leaves[0].text});
      return add_marker(name);
    }
    const Contents item = ItemContents(step, leaves);
    IndexFiles index = Sealed(item, TreeFiles(item));
    index.others.push_back({std::string(kRecordName), std::move(index.record)});
    index.others.push_back(std::move(index.marker));
    for (NamedBytes& file : index.others) {
      files.push_back({JoinPath(name, file.path), std::move(file.bytes)});
    }
  });
  if (!step.metrics.empty()) {
    files.push_back({JoinPath(orbax::kMetricsName, orbax::kMetricsName), step.metrics});
    add_marker(orbax::kMetricsName);
  }
  for (const auto& [name, style] : step.styles) {
    if (style.custom) add_marker(name);
  }
  if (std::ranges::any_of(step.styles, [](const auto& each) { return each.second.v1; })) {
    files.push_back({std::string(orbax::kV1MarkerName), ""});
  }
  JsonText handlers;
  for (const auto& [name, handler] : HandlersOf(step)) handlers.Add(name, JsonQuoted(handler));
  files.push_back(StepMetadata(step, handlers.Object()));
  return files;
}

}  // namespace

std::map<std::string, std::string> HandlersOf(const Contents& contents) {
  std::map<std::string, std::string> handlers;
  if (contents.has_items) {
    ForEachItem(contents, [&](const std::string& name, std::span<const Leaf> leaves) {
      handlers[name] = OrbaxHandler(leaves);
    });
    const Leaf json{.kind = LeafKind::kJson};
    if (!contents.metrics.empty()) handlers.emplace(orbax::kMetricsName, OrbaxHandler({&json, 1}));
  } else {
    handlers[""] = OrbaxHandler(contents.leaves);
  }
  for (const auto& [name, style] : contents.styles) {
    if (!style.handler.empty()) handlers[name] = style.handler;
  }
  return handlers;
}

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

IndexFiles MakeIndexFiles(const Contents& contents) {
  std::vector<NamedBytes> files = contents.has_items ? StepFiles(contents) : TreeFiles(contents);
  if (!contents.has_items) {
    files.push_back(StepMetadata(contents, JsonQuoted(HandlersOf(contents).at(""))));
  }
  IndexFiles index = Sealed(contents, std::move(files));
  index.others.push_back({std::string(kRecordCopyName), index.record});
  return index;
}

}  // namespace shardkeep
