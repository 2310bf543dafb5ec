#include "tree/match.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "array/cast.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "tree/advice.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// Keeps a mismatch error short: it lists this many leaves of each kind, and counts the rest.
constexpr size_t kMostListed = 6;

bool HoldsData(const Leaf& leaf) {
  const bool nothing = leaf.kind == LeafKind::kNone || leaf.kind == LeafKind::kEmpty ||
                       leaf.kind == LeafKind::kStatic;
  return !nothing || !leaf.lost.empty();
}

bool IsScalarInteger(const Leaf& leaf) {
  const ZarrArray& zarr = leaf.array.zarr;
  return leaf.kind == LeafKind::kInteger || (leaf.kind == LeafKind::kArray && zarr.shape.empty() &&
                                             ClassOf(zarr.dtype) == DTypeClass::kInteger);
}

bool Fits(const Leaf& stored, const Target& target, bool resizes) {
  // Reading it will say what happened to it.
  if (!stored.lost.empty()) return true;
  if (target.any_array) return stored.kind == LeafKind::kArray;
  if (target.kind == LeafKind::kInteger || target.array.form == ArrayForm::kPythonScalar) {
    if (IsScalarInteger(target)) return IsScalarInteger(stored);
  }
  if (stored.kind != target.kind) return false;
  if (stored.kind != LeafKind::kArray) return true;

  const Array& from = stored.array;
  const Array& to = target.array;
  if (to.form == ArrayForm::kBytes) {
    return from.zarr.dtype == DType::kUint8 && from.zarr.shape.size() == 1;
  }
  if (resizes ? from.zarr.shape.size() != to.zarr.shape.size() : from.zarr.shape != to.zarr.shape) {
    return false;
  }
  if (from.zarr.dtype != to.zarr.dtype) {
    return from.key_impl.empty() && to.key_impl.empty() && CanCast(from.zarr.dtype, to.zarr.dtype);
  }
  // Plain key data is the same bits, and is all that old writers kept of a key.
  return from.key_impl.empty() || to.key_impl.empty() || from.key_impl == to.key_impl;
}

// The candidate that `name` most likely was meant to be: a slip of a few letters, or the same leaf
// at another depth.
std::string NearMiss(const std::string& name, const std::vector<std::string>& candidates) {
  const auto is_related = [&](std::string_view other) {
    return other.ends_with("." + name) || name.ends_with(fmt::format(".{}", other));
  };
  const std::vector<size_t> near =
      LikelyMeant(name, candidates, std::max<size_t>(2, name.size() / 3), is_related);
  return near.empty() ? "" : candidates[near[0]];
}

std::string AdviceOn(const Leaf& stored, const Leaf& target, bool can_resize) {
  if (stored.kind != LeafKind::kArray || target.kind != LeafKind::kArray ||
      !stored.array.key_impl.empty() || !target.array.key_impl.empty()) {
    return "";
  }
  const std::string advice =
      ShapeAdvice(NameOf(target.path), NameOf(stored.path), stored.array.zarr.shape,
                  target.array.zarr.shape, can_resize);
  return advice.empty() ? "" : "; " + advice;
}

struct Mismatches {
  std::vector<std::string> unfit;  // Whole lines.
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  bool loads_nothing = false;
};

void AddSection(std::string& message, const std::vector<std::string>& lines,
                std::string_view heading) {
  if (lines.empty()) return;
  message += fmt::format("\n{} {}:\n  {}", Counted(lines.size(), "leaf", "leaves"), heading,
                         Abridged(lines, kMostListed, "\n  "));
}

void ReportMismatches(const Checkpoint& checkpoint, Mismatches found, const MatchOptions& options) {
  for (size_t i = 0; i < std::min(kMostListed, found.missing.size()); ++i) {
    const std::string near = NearMiss(found.missing[i], found.extra);
    if (!near.empty()) found.missing[i] += fmt::format(" (the checkpoint has {})", near);
  }
  std::string message;
  AddSection(message, found.unfit, "of another shape or type");
  if (!options.keep_missing) {
    AddSection(message, found.missing, "only in the target (missing=\"keep\" keeps their values)");
  }
  if (!options.ignore_extra) {
    AddSection(message, found.extra, "only in the checkpoint (extra=\"ignore\" skips them)");
  }
  const std::string where = checkpoint.location.Shown();
  if (!message.empty())
    Fail(ErrorCode::kMismatch, "{} does not match the target.{}", where, message);
  if (found.missing.empty()) return;
  if (found.loads_nothing) {
    return Log(
        LogLevel::kWarning,
        fmt::format("nothing was loaded from {}: no leaf of it has the name of one of the "
                    "target, so all keep their values: {}. Use `rename` or `rules` to pair them.",
                    where, Abridged(found.missing, kMostListed)));
  }
  Log(LogLevel::kWarning, fmt::format("{} lacks {}, kept from the target: {}", where,
                                      Counted(found.missing.size(), "leaf", "leaves"),
                                      Abridged(found.missing, kMostListed)));
}

// The identities of the per-process values among `leaves`, and of each process's part of them.
std::unordered_set<std::string> PerProcessPlaces(const std::vector<Leaf>& leaves) {
  std::unordered_set<std::string> places;
  for (const Leaf& leaf : leaves) {
    if (const auto depth = PerProcessDepth(leaf.path)) {
      const std::span<const Key> keys = leaf.path;
      places.insert({IdentityOf(keys.first(*depth)), IdentityOf(keys.first(*depth + 1))});
    }
  }
  return places;
}

// Flax keeps a parameter in a box, whose one child is called `value`: an NNX variable, or Linen's
// Partitioned.
constexpr std::string_view kInBox = "value";

bool IsBoxed(std::span<const Key> keys) {
  return !keys.empty() && keys.back().text() == kInBox &&
         keys.back().parent().kind == ContainerKind::kObject;
}

// Either side may have the box where the other has the bare leaf.
std::optional<size_t> TakeBoxedOrBare(UnpairedLeaves& stored, std::span<const Key> keys) {
  Path boxed(keys.begin(), keys.end());
  boxed.emplace_back(std::string(kInBox));
  if (const std::optional<size_t> found = stored.TakeByName(boxed)) return found;
  return IsBoxed(keys) ? stored.TakeByName(keys.first(keys.size() - 1)) : std::nullopt;
}

// NNX lists a variable that two modules share under both names or under one, depending on whether
// it is given the modules or their state. So a tied target needs only one of its names stored.
void FillFromTies(const std::vector<Target>& targets, std::vector<std::optional<size_t>>& sources) {
  std::unordered_map<uint64_t, std::optional<size_t>> by_tie;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].array.tie != 0 && sources[i]) by_tie.emplace(targets[i].array.tie, sources[i]);
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].array.tie != 0 && !sources[i]) sources[i] = by_tie[targets[i].array.tie];
  }
}

// Likewise, such a variable needs only one of its names in the target.
bool IsLoadedUnderAnotherName(const Leaf& leaf, const std::unordered_set<uint64_t>& loaded_ties) {
  return leaf.array.tie != 0 && loaded_ties.contains(leaf.array.tie) && IsBoxed(leaf.path);
}

std::unordered_set<std::string> StaticPlaces(const std::vector<Leaf>& leaves) {
  std::unordered_set<std::string> places;
  for (const Leaf& leaf : leaves) {
    if (leaf.kind == LeafKind::kStatic) places.insert(IdentityOf(leaf.path));
  }
  return places;
}

}  // namespace

bool NamesSoleItem(const Checkpoint& checkpoint, const std::vector<Target>& targets) {
  const auto under_item = [&](const Leaf& leaf) {
    return !leaf.path.empty() && leaf.path[0].text() == checkpoint.sole_item;
  };
  return !checkpoint.sole_item.empty() && std::ranges::none_of(checkpoint.leaves, under_item) &&
         std::ranges::any_of(targets, under_item);
}

std::vector<std::optional<size_t>> MatchTargets(const Checkpoint& checkpoint,
                                                const std::vector<Target>& targets,
                                                const MatchOptions& options) {
  UnpairedLeaves stored(checkpoint.leaves, UnpairedLeaves::Ties::kStrict, HoldsData);
  const std::unordered_set<std::string> saved_values = PerProcessPlaces(checkpoint.leaves);
  const std::unordered_set<std::string> statics = StaticPlaces(checkpoint.leaves);
  const bool names_item = NamesSoleItem(checkpoint, targets);
  std::unordered_set<std::string> own_values;  // Per-process values, and this process's parts.
  std::vector<std::optional<size_t>> sources(targets.size());
  std::vector<size_t> wanting;  // The targets that need a leaf.
  const size_t skipped = names_item ? 1 : 0;
  const auto is_in_reach = [&](const Target& target) {
    return !names_item || target.path.at(0).text() == checkpoint.sole_item;
  };

  for (size_t i = 0; i < targets.size(); ++i) {
    const Target& target = targets[i];
    const bool in_reach = is_in_reach(target);
    const std::span<const Key> keys = std::span(target.path).subspan(skipped);
    if (const auto depth = PerProcessDepth(target.path); depth && in_reach) {
      const std::string value = IdentityOf(keys.first(*depth - skipped));
      const std::string part = IdentityOf(keys.first(*depth - skipped + 1));
      own_values.insert({value, part});
      if (saved_values.contains(value) && !saved_values.contains(part)) continue;
    }
    // A sharding in place of a setting that was saved is that setting, and asks for no array.
    if (!HoldsData(target) || (target.any_array && statics.contains(IdentityOf(keys)))) continue;
    wanting.push_back(i);
    if (in_reach) sources[i] = stored.Take(keys);
  }

  for (const bool by_box : {false, true}) {
    for (const size_t i : wanting) {
      if (sources[i] || !is_in_reach(targets[i])) continue;
      const std::span<const Key> keys = std::span(targets[i].path).subspan(skipped);
      sources[i] = by_box ? TakeBoxedOrBare(stored, keys) : stored.TakeByName(keys);
    }
  }
  FillFromTies(targets, sources);

  Mismatches found;
  std::unordered_set<uint64_t> loaded_ties;
  for (const size_t i : wanting) {
    const Target& target = targets[i];
    if (!sources[i]) {
      found.missing.push_back(Shown(target.path));
      continue;
    }
    const Leaf& leaf = checkpoint.leaves[*sources[i]];
    loaded_ties.insert(leaf.array.tie);
    if (!Fits(leaf, target, options.resizes)) {
      found.unfit.push_back(fmt::format("{}: {} in the checkpoint, {} in the target",
                                        Shown(target.path), Describe(leaf), Describe(target)));
      if (found.unfit.size() > kMostListed) continue;
      found.unfit.back() +=
          options.exports ? AdviceOn(target, leaf, false) : AdviceOn(leaf, target, true);
    }
  }

  for (const size_t index : stored.Remaining()) {
    const std::span<const Key> keys = checkpoint.leaves[index].path;
    const std::optional<size_t> depth = PerProcessDepth(checkpoint.leaves[index].path);
    const bool of_another_process = depth && own_values.contains(IdentityOf(keys.first(*depth))) &&
                                    !own_values.contains(IdentityOf(keys.first(*depth + 1)));
    if (of_another_process || IsLoadedUnderAnotherName(checkpoint.leaves[index], loaded_ties))
      continue;
    found.extra.push_back(Shown(checkpoint.leaves[index].path));
  }
  found.loads_nothing = found.missing.size() == wanting.size();
  ReportMismatches(checkpoint, std::move(found), options);
  return sources;
}

}  // namespace shardkeep
