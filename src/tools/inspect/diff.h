// Compares two opened checkpoints leaf by leaf, for `shardkeep diff`; see comparison.h.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/progress.h"
#include "tree/contents.h"

namespace shardkeep {

// Between two arrays of one shape. NaN equals NaN, and 0 equals -0.
struct ValueDifference {
  uint64_t count = 0;   // Of the elements that differ.
  double largest = 0;   // max |a - b|. NaN if only one side has a NaN somewhere.
  double relative = 0;  // ||a - b|| / ||a||, in the Euclidean norm.
};

enum class Change : uint8_t {
  kOnlyInA,
  kOnlyInB,
  kLost,  // In one of the two, so that they cannot be compared.
  kType,  // Its kind, dtype or shape.
  kValue,
};

struct LeafDifference {
  Change change = Change::kValue;
  const Leaf* a = nullptr;
  const Leaf* b = nullptr;
  std::optional<ValueDifference> values;  // For arrays that could be compared.

  const Path& path() const { return (a != nullptr ? a : b)->path; }
};

struct Differences {
  std::vector<LeafDifference> leaves;  // In the order of `a`, and then of `b`.
  uint64_t equal_leaves = 0;
};

// Compares the leaves that have the same keys, in bounded memory. Kinds of container, shardings and
// metadata do not count. The result points into the checkpoints. Damage that only reading shows is
// kCorrupt.
Differences Diff(const Checkpoint& a, const Checkpoint& b, const Progress& on_progress);

}  // namespace shardkeep
