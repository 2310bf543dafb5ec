#include "tools/inspect/listing.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/thread_pool.h"
#include "formats/orbax/key_space.h"
#include "open/folder.h"
#include "open/locate.h"
#include "open/open.h"

namespace shardkeep {
namespace {

StepSummary Summarize(const Location& run, const Step& step) {
  const Location location = run / step.name;
  StepSummary summary{.step = step, .time_ns = step.modified_ns};
  const std::vector<FileInfo> files =
      step.is_file ? std::vector{run.store->Stat(location.path).value_or(FileInfo{})}
                   : run.store->Walk(location.path);
  for (const FileInfo& file : files) {
    summary.stored_bytes += file.size;
    summary.time_ns = std::max(summary.time_ns, file.modified_ns);
  }
  if (step.state != StepState::kCommitted) return summary;
  try {
    Checkpoint checkpoint = OpenCheckpoint(location);
    if (checkpoint.committed_ns != 0) summary.time_ns = checkpoint.committed_ns;
    summary.metrics = std::move(checkpoint.metrics);
    summary.has_faults = !checkpoint.problems.empty();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled) throw;
    summary.has_faults = true;
  }
  return summary;
}

void AddChildren(std::span<const Leaf> leaves, size_t depth, size_t max_depth,
                 std::vector<TreeNode>& nodes) {
  while (!leaves.empty()) {
    const Key& key = leaves[0].path[depth];
    size_t count = 1;
    if (leaves[0].path.size() > depth + 1) {
      while (count < leaves.size() && leaves[count].path.size() > depth + 1 &&
             leaves[count].path[depth] == key) {
        ++count;
      }
    }
    const std::span<const Leaf> below = leaves.first(count);
    leaves = leaves.subspan(count);
    nodes.push_back({below, depth + 1, leaves.empty(), ArrayBytes(below)});
    if (!nodes.back().is_leaf() && depth + 1 < max_depth) {
      AddChildren(below, depth + 1, max_depth, nodes);
    }
  }
}

void AddRawKeys(const Location& directory, const std::string& item, std::vector<RawKey>& keys) {
  orbax::TreeFiles files(directory / item);
  const orbax::KeySpace space(files);
  for (const orbax::StoredKey& stored : space.keys()) {
    RawKey& key = keys.emplace_back(RawKey{JoinPath(item, stored.key), stored.value.size()});
    if (stored.value.inline_bytes) continue;
    key.file = JoinPath(item, space.paths()[stored.value.file]);
    key.offset = stored.value.offset;
  }
}

}  // namespace

std::string_view NameOf(StepState state) {
  constexpr std::array<std::string_view, 4> kNames = {"committed", "unfinished", "empty",
                                                      "unconfirmed"};
  return kNames[static_cast<size_t>(state)];
}

std::vector<StepSummary> SummarizeSteps(const Location& run) {
  const std::vector<Step> steps = ListSteps(run);
  std::vector<StepSummary> summaries(steps.size());
  ParallelFor(steps.size(), run.store->traits().parallelism,
              [&](size_t i, int /*worker*/) { summaries[i] = Summarize(run, steps[i]); });
  return summaries;
}

std::vector<TreeNode> TreeNodes(std::span<const Leaf> leaves, size_t max_depth) {
  const auto root = std::ranges::find_if(leaves, &Path::empty, &Leaf::path);
  if (root != leaves.end()) return {{{root, 1}, 0, true, ArrayBytes({root, 1})}};
  std::vector<TreeNode> nodes;
  AddChildren(leaves, 0, max_depth, nodes);
  return nodes;
}

bool IsKnownArray(const Leaf& leaf) {
  return leaf.kind == LeafKind::kArray && (leaf.lost.empty() || leaf.array.zarr != ZarrArray{});
}

uint64_t ArrayBytes(std::span<const Leaf> leaves) {
  uint64_t bytes = 0;
  for (const Leaf& leaf : leaves) bytes += IsKnownArray(leaf) ? leaf.array.zarr.bytes() : 0;
  return bytes;
}

std::vector<RawKey> ListRawKeys(const Location& location) {
  Place place = Locate(location);
  if (place.kind == PlaceKind::kRun) place = NewestStep(place.location);
  if (place.kind == PlaceKind::kFile || place.kind == PlaceKind::kModel) {
    Fail(ErrorCode::kInvalid, "{} is a single file, which has no store keys",
         place.location.Shown());
  }
  std::vector<RawKey> keys;
  if (place.kind != PlaceKind::kStep) {
    AddRawKeys(place.location, "", keys);
    return keys;
  }
  const Folder step(place.location);
  for (const FileInfo& entry : step.entries()) {
    if (entry.is_directory) AddRawKeys(place.location, entry.name, keys);
  }
  return keys;
}

}  // namespace shardkeep
