// The arithmetic of one use of a rule, with no names in it. From the shapes that are known of its
// two sides, LayOutRule works out the rest, and where each array lies among the factors. The
// direction does not matter to it: an import knows the source's shapes, and an export the target's.

#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "array/frame.h"
#include "rules/axes_pattern.h"
#include "rules/rule.h"

namespace shardkeep {

// The arrays of one side.
struct StackShape {
  Dims counts;              // Along each placeholder that stacks.
  std::vector<Dims> parts;  // The shape of the arrays of each name in a join; usually one.
};

// "(4, 8)", "30 of (4, 8)", "30 x 2 of (4, 8) and (2, 8)".
std::string StackText(const StackShape& stack);

struct SideLayout {
  Dims counts;
  std::vector<Frame> frames;  // In C order of `counts`, and then by the parts of a join.
};

struct RuleLayout {
  BySide<SideLayout> sides;
  // For each factor in the frames of a side, its position in those of the other.
  BySide<std::vector<size_t>> order;
};

struct LayoutQuestion {
  BySide<size_t> stacking;  // How many of a side's placeholders stack.
  size_t carried = 0;       // How many only pass from one name to the other. `axes` lacks those.
  BySide<std::optional<StackShape>> known;
  bool resizes = false;  // The target may have other extents than the rule gives.
};

// kMismatch says what does not fit, but names neither the rule nor the shapes.
RuleLayout LayOutRule(const Rule& rule, AxesPattern axes, const LayoutQuestion& question);

}  // namespace shardkeep
