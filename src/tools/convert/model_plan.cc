#include "tools/convert/model_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors/format.h"
#include "load/load.h"
#include "rules/derivation.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// Keeps a message short.
constexpr size_t kOtherValuesShown = 6;

// Takes off the last key of NNX's variables. Orbax stores those as dicts, so in a tree in which
// every array has that key, the kind of container does not matter.
void DropValueKeys(std::vector<Leaf>& leaves) {
  const auto is_boxed = [](const Leaf& leaf) {
    return leaf.path.size() > 1 && leaf.path.back().text() == "value";
  };
  const auto box_of = [](const Leaf& leaf) {
    return IdentityOf(std::span(leaf.path).first(leaf.path.size() - 1));
  };
  const bool all_are = std::ranges::all_of(leaves, is_boxed);
  std::set<std::string> identities;
  for (const Leaf& leaf : leaves) identities.insert(IdentityOf(leaf.path));
  for (Leaf& leaf : leaves) {
    if (!is_boxed(leaf) || (!all_are && leaf.path.back().parent().kind != ContainerKind::kObject)) {
      continue;
    }
    // One with siblings, as in query, key and value, is no box.
    const std::string box = box_of(leaf);
    const auto first = identities.lower_bound(box);
    const auto second = std::next(first);
    if (second == identities.end() || !second->starts_with(box)) leaf.path.pop_back();
  }
}

// Leaves only the arrays, and returns the paths of the other values.
std::vector<Path> TakeOutOtherValues(Checkpoint& tree, bool is_allowed) {
  std::vector<Path> paths;
  std::vector<std::string> names;
  for (const Leaf& leaf : tree.leaves) {
    if (!HoldsOtherValue(leaf)) continue;
    paths.push_back(leaf.path);
    names.push_back(fmt::format("{} ({})", Shown(leaf.path), Describe(leaf)));
  }
  if (!names.empty() && !is_allowed) {
    Fail(ErrorCode::kMismatch,
         "safetensors holds only arrays, so an export would leave out {}. Select the other leaves, "
         "or pass extra=\"ignore\"",
         Abridged(names, kOtherValuesShown));
  }
  std::erase_if(tree.leaves, [](const Leaf& leaf) { return leaf.kind != LeafKind::kArray; });
  return paths;
}

void AddTensor(ModelPlan& plan, const Leaf& like, const ArraySource& source,
               const ModelOptions& options) {
  const ZarrArray& zarr = like.array.zarr;
  const DType dtype = options.dtype && TakesFloatingCast(like) ? *options.dtype : zarr.dtype;
  plan.contents.leaves.push_back({.path = like.path,
                                  .kind = LeafKind::kArray,
                                  .array = {{.dtype = dtype, .shape = zarr.shape}}});
  plan.sources.push_back(source);
}

void FollowTemplate(Checkpoint& tree, const Checkpoint& like, const ModelOptions& options,
                    ModelPlan& plan) {
  std::vector<size_t> arrays;
  std::vector<Target> targets;
  for (size_t i = 0; i < like.leaves.size(); ++i) {
    if (like.leaves[i].kind != LeafKind::kArray) continue;
    arrays.push_back(i);
    targets.push_back({like.leaves[i]});
    targets.back().array.tie = 0;
  }
  CheckNotLost(like, arrays);
  plan.tied = ApplyRules(options.rules, {true, &targets, options.match}, tree);
  std::vector<std::optional<size_t>> matched;
  try {
    MatchOptions match = options.match;
    match.exports = true;
    matched = MatchTargets(tree, targets, match);
  } catch (const Error& error) {
    throw Explained(error,
                    fmt::format("with the template {} as its target, ", like.location.Shown()));
  }
  std::vector<bool> is_used(tree.leaves.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Leaf& tensor = like.leaves[arrays[i]];
    const std::optional<size_t> leaf = matched[i];
    AddTensor(plan, tensor,
              leaf ? ArraySource{&tree, &tree.leaves[*leaf]} : ArraySource{&like, &tensor},
              options);
    if (leaf) is_used[*leaf] = true;
  }
  for (size_t i = 0; i < is_used.size(); ++i) {
    if (!is_used[i]) plan.left_out.push_back(tree.leaves[i].path);
  }
}

// Tensors that come from one leaf follow one another, so that a window reads its chunks for
// several.
void PutRelatedTogether(ModelPlan& plan) {
  std::map<const void*, size_t> firsts;
  std::vector<std::pair<size_t, size_t>> order;
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    const Leaf* leaf = plan.sources[i].leaf;
    const Derivation* made = leaf->array.derivation.get();
    const void* origin = made != nullptr ? static_cast<const void*>(made->from.get()) : leaf;
    order.emplace_back(firsts.try_emplace(origin, i).first->second, i);
  }
  std::ranges::sort(order);
  const std::vector<Leaf> leaves = plan.contents.leaves;
  const std::vector<ArraySource> sources = plan.sources;
  for (size_t i = 0; i < order.size(); ++i) {
    plan.contents.leaves[i] = leaves[order[i].second];
    plan.sources[i] = sources[order[i].second];
  }
}

}  // namespace

ModelPlan PlanModel(Checkpoint& tree, const Checkpoint* like, const ModelOptions& options) {
  ModelPlan plan{.left_out = TakeOutOtherValues(tree, options.match.ignore_extra)};
  if (like != nullptr) {
    FollowTemplate(tree, *like, options, plan);
  } else if (options.match.keep_missing) {
    Fail(ErrorCode::kInvalid,
         "missing=\"keep\" takes tensors from the template, but there is none");
  } else {
    DropValueKeys(tree.leaves);
    plan.tied = ApplyRules(options.rules, {.backward = true, .match = options.match}, tree);
    for (const Leaf& leaf : tree.leaves) AddTensor(plan, leaf, {&tree, &leaf}, options);
  }
  PutRelatedTogether(plan);
  plan.contents.metadata = safetensors::MergedMetadata(
      safetensors::WithFormatEntry(like != nullptr ? like->metadata : tree.metadata),
      options.metadata);
  return plan;
}

}  // namespace shardkeep
