// Narrows an opened checkpoint to some of its leaves, and renames them, before a load or a tool
// reads it. Only the Checkpoint in memory changes, never its files.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// Which leaves of a checkpoint are wanted, and under which names. Rules go by the stored names,
// which are keys joined by dots. A prefix ends at a dot, or at the end of the name.
struct Selection {
  // Prefixes, or globs for them in which `*` spans dots too. With none, every leaf is wanted.
  std::vector<std::string> select;
  // Prefixes and their replacements; either may be empty. A leaf takes the longest that it has.
  std::vector<std::pair<std::string, std::string>> rename;
  // If set, it gives the new name of each selected leaf instead.
  std::function<std::string(const std::string& name)> new_name;
};

// Leaves `checkpoint` with the selected leaves only, as a tree under their new names. A list, tuple
// or named tuple whose children change becomes a dict, so that the others keep their keys.
//
// kMismatch if a rule matches nothing, or if two leaves would be in each other's way.
void ApplySelection(const Selection& selection, Checkpoint& checkpoint);

// Those of the rules `select` that match a leaf.
std::vector<std::string> RulesThatMatch(std::vector<std::string> select,
                                        const Checkpoint& checkpoint);

// The type that floating leaves are to be cast to, by its full name or a short one such as "bf16".
// kInvalid unless it is a floating type.
DType FloatingDTypeNamed(std::string_view name);

// Whether such a cast applies to `leaf`. A Python float has no type to change.
bool TakesFloatingCast(const Leaf& leaf);

}  // namespace shardkeep
