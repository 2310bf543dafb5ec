// The axes of a rule for weights, written as for einops' `rearrange`:
//   "layer (heads dim) embed -> layer embed heads dim"
// Each name is a factor, and each axis of a side is a group of factors. Parse a pattern, give it
// the ranks of the arrays with Expand, and then have Solve work out the sizes of the factors.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "array/box.h"

namespace shardkeep {

enum class Side : uint8_t { kSource, kTarget };
inline constexpr std::array kBothSides = {Side::kSource, Side::kTarget};

// One value for each side of a rule.
template <typename T>
struct BySide {
  T source;
  T target;

  T& operator[](Side side) { return side == Side::kSource ? source : target; }
  const T& operator[](Side side) const { return side == Side::kSource ? source : target; }
};

class AxesPattern {
 public:
  // The factors of one axis, as indexes of names(), outermost first. None for an axis of size 1.
  using Group = std::vector<size_t>;
  static constexpr std::string_view kEllipsis = "...";

  // kInvalid for bad syntax, or unless each name is on each side once.
  explicit AxesPattern(std::string_view text);

  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Group>& axes(Side side) const { return axes_[side]; }

  // kInvalid if a side has too few axes for so many placeholders.
  void CheckCanLead(Side side, size_t placeholders) const;

  // Whether these axes of the two sides are the same single factor, whatever the ranks are.
  bool AreSame(size_t source_axis, size_t target_axis) const;
  // Takes an axis out of one side. The caller takes its factors out of the other too.
  void RemoveAxis(Side side, size_t axis);

  // Replaces "..." by as many axes as the ranks that are known call for. kMismatch if the pattern
  // has another number of axes; `removed` counts those that the message is to add to both figures.
  void Expand(const BySide<std::optional<size_t>>& ranks, size_t removed);

  // The size of each factor: as `sizes` gives it, or else as the source's shape calls for, or else
  // the target's. kMismatch if one stays unknown or does not divide. The caller compares ShapeOf
  // with the shapes, which need not all have been used.
  Dims Solve(const std::map<std::string, int64_t>& sizes,
             const BySide<std::optional<Dims>>& shapes) const;

  // Whether `sizes` and the source's shape give the size of an axis of the target by themselves.
  bool SourceGives(size_t axis, const std::map<std::string, int64_t>& sizes,
                   const std::optional<Dims>& source) const;

  // For each axis of a side, the sizes of its factors; and their products.
  std::vector<Dims> FactorsOf(Side side, const Dims& sizes) const;
  Dims ShapeOf(Side side, const Dims& sizes) const;

  // "embed", "(heads dim)".
  std::string TextOf(const Group& group) const;

 private:
  void ParseSide(Side side, std::string_view text);
  std::optional<size_t> BareEllipsisAxis(Side side) const;
  bool SolveOne(Side side, const Dims& shape, Dims& sizes) const;
  Dims SolveInPart(const std::map<std::string, int64_t>& sizes,
                   const BySide<std::optional<Dims>>& shapes) const;

  std::vector<std::string> names_;
  BySide<std::vector<Group>> axes_;
  BySide<bool> merges_ellipsis_{};  // It is inside parentheses.
};

}  // namespace shardkeep
