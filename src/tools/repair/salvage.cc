#include "tools/repair/salvage.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "base/error.h"
#include "load/load.h"
#include "tools/verify/verify.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// The name that a checkpoint without items has, or would have, in a step.
std::string ItemName(const Checkpoint& tree) {
  return tree.sole_item.empty() ? std::string(BaseName(tree.location.path)) : tree.sole_item;
}

// Of a lost item nothing is known, so it stands for whatever is below its path.
bool StandsForSubtree(const Leaf& lost) {
  return lost.kind == LeafKind::kArray && !IsKnownArray(lost);
}

bool CanReplace(const Leaf& lost, const Leaf& other) {
  if (StandsForSubtree(lost)) return true;
  return lost.kind == other.kind && lost.array.zarr.dtype == other.array.zarr.dtype &&
         lost.array.zarr.shape == other.array.zarr.shape;
}

// The lost leaf, among `lost` by their identity, that `other` would replace or be a part of.
const Leaf* ReplacedBy(const Leaf& other, const std::map<std::string, const Leaf*>& lost) {
  for (size_t depth = other.path.size() + 1; depth-- > 0;) {
    const auto found = lost.find(IdentityOf(std::span(other.path).first(depth)));
    if (found == lost.end()) continue;
    const bool fits = depth == other.path.size() ? CanReplace(*found->second, other)
                                                 : StandsForSubtree(*found->second);
    return fits ? found->second : nullptr;
  }
  return nullptr;
}

using Replacements = std::map<const Leaf*, std::vector<const Leaf*>>;

Replacements FindReplacements(const Checkpoint& source, Checkpoint& donor,
                              const Progress& on_progress) {
  std::map<std::string, const Leaf*> lost;
  for (const Leaf& leaf : source.leaves) {
    if (!leaf.lost.empty()) lost.emplace(IdentityOf(leaf.path), &leaf);
  }
  std::erase_if(donor.leaves, [&](const Leaf& leaf) { return ReplacedBy(leaf, lost) == nullptr; });
  ReadEveryChunk(donor, {.on_progress = on_progress});
  Replacements replacements;
  for (const Leaf& leaf : donor.leaves) replacements[ReplacedBy(leaf, lost)].push_back(&leaf);
  std::erase_if(replacements, [](const auto& entry) {
    return std::ranges::any_of(entry.second, [](const Leaf* leaf) { return !leaf->lost.empty(); });
  });
  return replacements;
}

void CloseGaps(const std::vector<Path>& lost, std::vector<Leaf>& leaves) {
  if (lost.empty()) return;
  std::set<std::string> kept;
  for (const Leaf& leaf : leaves) kept.insert(IdentityOf(leaf.path));
  std::set<std::string> gapped;
  for (const Path& path : lost) {
    for (size_t depth = 0; depth < path.size(); ++depth) {
      const std::string child = IdentityOf(std::span(path).first(depth + 1));
      const auto next = kept.lower_bound(child);
      if (next != kept.end() && next->starts_with(child)) continue;
      gapped.insert(IdentityOf(std::span(path).first(depth)));
    }
  }
  for (Leaf& leaf : leaves) {
    for (size_t depth = 0; depth < leaf.path.size(); ++depth) {
      Key& key = leaf.path[depth];
      const bool is_fixed =
          key.type() == KeyType::kIndex || key.parent().kind == ContainerKind::kNamedTuple;
      if (is_fixed && gapped.contains(IdentityOf(std::span(leaf.path).first(depth))))
        key = Key(key.text());
    }
  }
}

}  // namespace

Checkpoint OpenDonor(const Location& location, const Checkpoint& source) {
  Checkpoint donor = OpenForLoad(location);
  if (donor.has_items && !source.has_items) donor = OpenForLoad(donor.location / ItemName(source));
  if (source.has_items && !donor.has_items) PutUnder(ItemName(donor), donor.leaves);
  if (donor.location.Url() == source.location.Url()) {
    Fail(ErrorCode::kInvalid, "{} is the checkpoint to repair. Name another step to fill it from",
         donor.location.Shown());
  }
  return donor;
}

Salvage PlanSalvage(const Checkpoint& source, Checkpoint* donor, const Progress& on_progress) {
  const Replacements replacements =
      donor != nullptr ? FindReplacements(source, *donor, on_progress) : Replacements();
  Salvage salvage;
  for (const Leaf& leaf : source.leaves) {
    if (leaf.lost.empty()) {
      salvage.input.Add(source, leaf);
    } else if (const auto found = replacements.find(&leaf); found != replacements.end()) {
      for (const Leaf* other : found->second) {
        // The containers above it are the source's, whatever kinds the donor has.
        std::ranges::copy(leaf.path, salvage.input.Add(*donor, *other).path.begin());
        salvage.filled.push_back(other->path);
      }
    } else {
      salvage.lost.push_back(leaf.path);
    }
  }

  Contents& contents = salvage.input.contents;
  CloseGaps(salvage.lost, contents.leaves);
  contents.metadata = source.metadata;
  contents.metrics = source.metrics;
  contents.has_items = source.has_items || !source.sole_item.empty();
  if (!source.sole_item.empty()) PutUnder(source.sole_item, contents.leaves);
  return salvage;
}

}  // namespace shardkeep
