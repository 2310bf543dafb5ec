// `shardkeep diff`, around the comparison of leaves in diff.h: which checkpoints two paths mean,
// and which of their leaves. The command and the Python bindings call ComparePaths.

#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/inspect/diff.h"

namespace shardkeep {

struct CompareOptions {
  std::vector<std::string> select;  // As in a Selection. Each must match on one side at least.
  // One choice for each side that is a run, or one for each of the two. "all" compares every step
  // with the one of the same number. With none, a run means its newest step.
  std::vector<std::string> steps;
  Progress on_progress;
};

struct ComparedPair {
  std::array<Location, 2> locations;
  std::optional<int64_t> step;  // With "all".
  Differences differences;
  std::shared_ptr<const std::array<Checkpoint, 2>> opened;  // What `differences` points into.
};

struct Comparison {
  struct Side {
    Location path;
    std::string choice;              // "newest", "best", "all" or a number. Empty if it is no run.
    std::vector<int64_t> only_here;  // If both are runs: the steps that the other lacks.
  };

  std::array<Side, 2> sides;
  std::vector<std::string> select;
  std::vector<ComparedPair> pairs;  // One, except with "all".

  bool has_all_steps() const { return sides[0].choice == "all"; }
  // A step that one side lacks counts only with "all".
  bool is_equal() const;
};

Comparison ComparePaths(const Location& a, const Location& b, const CompareOptions& options);

// Whether two leaves of `checkpoint` have the same type and values. It reads both unless they are
// tied.
bool HaveSameValues(const Checkpoint& checkpoint, size_t first, size_t second);

}  // namespace shardkeep
