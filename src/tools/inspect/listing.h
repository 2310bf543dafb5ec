#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "open/steps.h"
#include "tree/contents.h"

namespace shardkeep {

// "committed", "unfinished", "empty" or "unconfirmed".
std::string_view NameOf(StepState state);

struct StepSummary {
  Step step;
  uint64_t stored_bytes = 0;
  int64_t time_ns = 0;      // Of its commit if that is known, and otherwise of its last change.
  std::string metrics;      // As JSON; empty if there are none.
  bool has_faults = false;  // Among those that opening it shows.
};

std::vector<StepSummary> SummarizeSteps(const Location& run);

// A leaf, or a container with all that is below it.
struct TreeNode {
  std::span<const Leaf> leaves;
  size_t depth = 0;      // How many keys its path has.
  bool is_last = false;  // Among its siblings.
  uint64_t bytes = 0;

  bool is_leaf() const { return leaves[0].path.size() == depth; }
  std::span<const Key> path() const { return std::span(leaves[0].path).first(depth); }
};

// The nodes down to `max_depth`, each before those below it. The root is one only if it is a leaf.
std::vector<TreeNode> TreeNodes(std::span<const Leaf> leaves, size_t max_depth);

// Whether `leaf` is an array whose type and shape are known, as those of a lost one may not be.
bool IsKnownArray(const Leaf& leaf);

// The size in memory of the arrays among `leaves`.
uint64_t ArrayBytes(std::span<const Leaf> leaves);

// A Zarr key, and where its value lies.
struct RawKey {
  std::string key;
  uint64_t size = 0;
  std::string file;  // Empty for a value that the index holds itself, or that is Zarr metadata.
  uint64_t offset = 0;
};

// The keys of every store in a tree, or in the items of a step, whether or not they make a tree.
std::vector<RawKey> ListRawKeys(const Location& location);

}  // namespace shardkeep
