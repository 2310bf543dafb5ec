// Pairs the tree that a caller wants to load, whose leaves are called targets, with the leaves of a
// checkpoint. A load does this before it reads any array, so a mismatch fails early.

#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// A leaf with a path, a kind and, for an array, a dtype, shape, form and key_impl.
struct Target : Leaf {
  bool any_array = false;  // Its dtype and shape are to be whatever is stored.
};

struct MatchOptions {
  bool keep_missing = false;  // A target that the checkpoint lacks keeps its own value.
  bool ignore_extra = false;  // A stored leaf that has no target is skipped.
  bool resizes = false;       // An array may have other extents. The caller deals with that.
  bool exports = false;       // The targets are a template's, so any advice must run backward.
};

// Whether the targets spell out the name of the step's only item, which its leaves leave out.
bool NamesSoleItem(const Checkpoint& checkpoint, const std::vector<Target>& targets);

// For each target, the index of the stored leaf that fills it, or nothing if it keeps its value.
//
// Paths match by the text of their keys, so the kinds of container may differ, and failing that by
// their dotted names, so a flat dict fills a nested one. None, empty containers and static leaves
// hold no data, so neither side needs the other's. A per-process target keeps its value if its
// process saved none, and other processes' values are never extra.
//
// Throws kMismatch, listing the leaves that differ and names that nearly match.
std::vector<std::optional<size_t>> MatchTargets(const Checkpoint& checkpoint,
                                                const std::vector<Target>& targets,
                                                const MatchOptions& options);

}  // namespace shardkeep
