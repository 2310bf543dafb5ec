// Finds the arrays that a rule's names stand for, and sorts them into stacks. A placeholder that
// only passes from the name of the source to that of the target is "carried": the rule applies once
// for each of its numbers, so those may have gaps and different shapes. The others stack.

#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rules/axes_pattern.h"
#include "rules/layout.h"
#include "rules/name_pattern.h"
#include "rules/rule.h"
#include "tree/tree.h"

namespace shardkeep {

// Leaves by their dotted names.
class NamedLeaves {
 public:
  // `what` is how a message calls them all. The leaves outlive this.
  NamedLeaves(std::vector<const Leaf*> leaves, std::string what);

  const Leaf& operator[](size_t index) const { return *leaves_[index]; }
  const std::vector<std::string>& names() const { return names_; }
  const std::string& what() const { return what_; }

  // Those that fit, by position. A ".value" at the end of either name does not count.
  std::map<Dims, size_t> Find(const NamePattern& pattern) const;

 private:
  std::vector<const Leaf*> leaves_;
  std::vector<std::string> names_;
  std::string what_;
};

// The arrays of one side in one use of a rule: by position along the placeholders that stack, and
// then the part of the join, which is the last number of the key. The values index NamedLeaves.
using Stack = std::map<Dims, size_t>;

// A rule with its names parsed.
class RuleNames {
 public:
  explicit RuleNames(const Rule& rule);

  // Without the carried placeholders.
  const AxesPattern& axes() const { return axes_; }
  size_t carried() const { return carried_.source.size(); }
  size_t stacking(Side side) const { return stacking_[side].size(); }

  // The stacks of a side, by the positions along the carried placeholders.
  std::map<Dims, Stack> Find(Side side, const NamedLeaves& leaves) const;
  std::string NameAt(Side side, const Dims& carried, const Dims& key) const;

  // kMismatch for a gap, or arrays that differ in shape.
  StackShape ShapeOf(Side side, const Dims& carried, const Stack& stack,
                     const NamedLeaves& leaves) const;

  // The source's first placeholder is the one along which a rule may leave a remainder.
  bool first_stacks() const { return stacking(Side::kSource) > 0 && stacking_.source[0] == 0; }
  // One more than the last position along it, in a use with these stacks of sources.
  int64_t EndOfFirst(const Dims& carried, const Dims& counts) const;
  // Has it start so many positions later, and with it any of the same name in the target.
  void SkipFirst(int64_t count);

 private:
  BySide<std::vector<NamePattern>> patterns_;
  AxesPattern axes_;
  // Indexes of placeholders. The carried ones pair up in this order.
  BySide<std::vector<size_t>> carried_;
  BySide<std::vector<size_t>> stacking_;
};

}  // namespace shardkeep
