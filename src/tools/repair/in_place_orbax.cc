#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/clock.h"
#include "base/json.h"
#include "base/json_cursor.h"
#include "base/random.h"
#include "formats/orbax/index/index_files.h"
#include "formats/orbax/msgpack_tree.h"
#include "formats/orbax/side_files.h"
#include "formats/orbax/tree_files.h"
#include "open/open.h"
#include "record/file_names.h"
#include "tools/repair/in_place_repair.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// 64 random bits, so that a new file of index nodes never takes the name of one that is there.
constexpr size_t kNameDigits = 16;

// Whether the file exists and `parse` refuses it.
template <typename Parsed>
bool IsDamaged(const Location& directory, std::string_view path,
               void (*parse)(std::string_view, Parsed&)) {
  Parsed parsed;
  return directory.store->Stat((directory / path).path) &&
         ParseJsonFile(directory, path, [&](std::string_view json) { parse(json, parsed); });
}

bool IsDamagedSideFile(const Location& tree, const FileInfo& file) {
  const std::string_view name = BaseName(file.name);
  if (name == orbax::kShardingName) return IsDamaged(tree, file.name, orbax::ParseShardings);
  if (name == orbax::kStringsName) return IsDamaged(tree, file.name, orbax::ParseStrings);
  if (ParentPath(file.name) == orbax::kArrayMetadataFolder && name.starts_with("process_")) {
    return IsDamaged(tree, file.name, orbax::ParseArrayMetadata);
  }
  std::vector<DataFile> unused;
  return file.name == orbax::kMsgpackName &&
         !orbax::ReadMsgpackTree(tree, file.name, file.size, unused).problem.empty();
}

// Those that nothing needs any more once `written` are there.
std::vector<std::string> DamagedLeftovers(const Checkpoint& tree,
                                          const std::vector<NamedBytes>& written) {
  const bool needs_msgpack =
      std::ranges::any_of(tree.leaves, [&](const Leaf& leaf) { return IsInMsgpack(tree, leaf); });
  const orbax::TreeFiles files(tree.directory);
  std::vector<std::string> paths;
  for (const FileInfo& file : files.own()) {
    if (std::ranges::count(written, file.name, &NamedBytes::path) > 0) continue;
    if (file.name == orbax::kMsgpackName && needs_msgpack) continue;
    if (IsDamagedSideFile(tree.directory, file)) paths.push_back(file.name);
  }
  return paths;
}

// Orbax reads one version of Zarr in a tree, and version 3 can describe any chunk of version 2.
void UnifyZarrVersions(Contents& tree) {
  const auto is_v3 = [&](const Leaf& leaf) {
    return leaf.kind == LeafKind::kArray && !IsInMsgpack(tree, leaf) &&
           leaf.array.zarr.version == 3;
  };
  if (std::ranges::none_of(tree.leaves, is_v3)) return;
  for (Leaf& leaf : tree.leaves) {
    ZarrArray& zarr = leaf.array.zarr;
    if (std::exchange(zarr.version, 3) == 3) continue;
    zarr.separator = '/';
    zarr.keys_start_with_c = true;
  }
}

// The nodes come before the manifest that points to them, and _METADATA after all that it promises.
// array_metadatas is later still: while _METADATA does not say whether every chunk was stored, that
// folder alone makes readers think so.
int StageOf(const std::string& path) {
  if (ParentPath(path) == orbax::kDataFolder) return 0;
  if (path == orbax::kTreeMetadataName) return 2;
  return ParentPath(path) == orbax::kArrayMetadataFolder ? 3 : 1;
}

void RepairTree(Checkpoint tree, const std::string& folder, InPlaceRepair& repair) {
  UnifyZarrVersions(tree);
  tree.committed_ns = Clock::System().UnixNanos();
  // Not the name of a data file, which alone would make the folder a store that lacks its manifest.
  const std::string nodes = fmt::format("{}/{}-index", orbax::kDataFolder, RandomHex(kNameDigits));
  std::vector<NamedBytes> files = OrbaxTreeIndex(tree, {.nodes_path = nodes, .recorded = false});
  std::vector<std::string> leftovers = DamagedLeftovers(tree, files);

  std::map<int, std::vector<NamedBytes>> stages;
  for (NamedBytes& file : files) {
    stages[StageOf(file.path)].push_back({JoinPath(folder, file.path), std::move(file.bytes)});
  }
  for (auto& [number, written] : stages) repair.AddWrites(std::move(written));
  for (std::string& path : leftovers) path = JoinPath(folder, path);
  repair.AddRemovals(leftovers);
}

bool HasDamagedStepMetadata(const Location& top) {
  return IsDamaged(top, orbax::kStepMetadataName, orbax::ParseStepMetadata);
}

// A new _CHECKPOINT_METADATA looks like that of a release that stores every chunk. Before it is
// written, a tree that leaves chunks out has to say so in its own _METADATA.
bool MustDeclareAbsentChunks(const Checkpoint& tree, const Location& top) {
  const auto omits_chunks = [](const Leaf& leaf) {
    return leaf.kind == LeafKind::kArray &&
           std::ssize(leaf.array.chunks) < leaf.array.zarr.grid().size();
  };
  return std::ranges::any_of(tree.leaves, omits_chunks) && HasDamagedStepMetadata(top);
}

// What replaces the damaged files of the top folder of a save.
std::vector<NamedBytes> NewStepFiles(const Checkpoint& checkpoint, const std::string& handlers) {
  const Location& top = checkpoint.directory;
  std::vector<NamedBytes> files;
  if (HasDamagedStepMetadata(top)) {
    files.push_back(StepMetadata(checkpoint, handlers));
  }
  const std::string metrics = JoinPath(orbax::kMetricsName, orbax::kMetricsName);
  if (IsDamaged(
          top, metrics,
          +[](std::string_view json, std::string& out) { out = CheckedJson(json); })) {
    files.push_back({metrics, checkpoint.metrics.empty() ? "null" : checkpoint.metrics});
  }
  return files;
}

}  // namespace

std::string PlanOrbaxRepair(const Checkpoint& checkpoint, InPlaceRepair& repair) {
  Checkpoint step = checkpoint;
  if (!step.has_items && step.sole_item.empty()) {
    // A tree that was saved on its own has the files of a step too.
    std::vector<NamedBytes> files = NewStepFiles(step, JsonQuoted(OrbaxHandler(step.leaves)));
    if (files.size() < step.problems.size() || MustDeclareAbsentChunks(step, repair.directory)) {
      RepairTree(std::move(step), "", repair);
    }
    repair.AddWrites(std::move(files));
    return "";
  }
  if (!step.has_items) PutUnder(step.sole_item, step.leaves);
  JsonText handlers;
  for (const TreeNode& node : TreeNodes(step.leaves, 1)) {
    const std::string& name = node.path()[0].text();
    Checkpoint item = OpenCheckpoint(repair.directory / name);
    handlers.Add(name, JsonQuoted(OrbaxHandler(item.leaves)));
    const bool needs_mending =
        !item.problems.empty() || MustDeclareAbsentChunks(item, repair.directory);
    if (needs_mending && item.location.path == (repair.directory / name).path)
      RepairTree(std::move(item), name, repair);
  }
  repair.AddWrites(NewStepFiles(step, handlers.Object()));
  return step.leaves[0].path[0].text();
}

}  // namespace shardkeep
