#include "rules/axes_pattern.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "rules/name_pattern.h"

namespace shardkeep {
namespace {

constexpr int64_t kUnknownSize = -1;

std::string_view SideWord(Side side) { return side == Side::kSource ? "source" : "target"; }

int64_t CheckedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || std::cmp_greater(product, kMaxArrayBytes)) {
    Fail(ErrorCode::kMismatch, "its sizes multiply to more than any array can have");
  }
  return product;
}

}  // namespace

AxesPattern::AxesPattern(std::string_view text) {
  const size_t arrow = text.find("->");
  if (arrow == std::string_view::npos || text.rfind("->") != arrow) {
    Fail(ErrorCode::kInvalid, "`axes` needs one arrow, as in \"out in -> in out\"");
  }
  ParseSide(Side::kSource, text.substr(0, arrow));
  ParseSide(Side::kTarget, text.substr(arrow + 2));
  for (const Side side : kBothSides) {
    std::vector<int> uses(names_.size());
    for (const Group& group : axes_[side]) {
      for (const size_t factor : group) ++uses[factor];
    }
    for (size_t factor = 0; factor < names_.size(); ++factor) {
      if (uses[factor] == 1) continue;
      Fail(ErrorCode::kInvalid, "`axes` must have {} once on each side of the arrow",
           names_[factor]);
    }
  }
}

void AxesPattern::ParseSide(Side side, std::string_view text) {
  std::vector<Group>& axes = axes_[side];
  bool is_open = false;
  while (!text.empty()) {
    const std::string_view token =
        text.substr(0, std::max<size_t>(text.find_first_of(" \t\r\n()"), 1));
    text.remove_prefix(token.size());
    if (token.find_first_of(" \t\r\n") == 0) continue;
    if (token == (is_open ? "(" : ")")) {
      Fail(ErrorCode::kInvalid, "`axes` has a parenthesis that is nested, or closes nothing");
    }
    if (!is_open) axes.emplace_back();
    if (token == "(" || token == ")") {
      is_open = !is_open;
    } else if (IsIdentifier(token) || token == kEllipsis) {
      axes.back().push_back(std::ranges::find(names_, token) - names_.begin());
      if (axes.back().back() == names_.size()) names_.emplace_back(token);
      merges_ellipsis_[side] |= is_open && token == kEllipsis;
    } else if (token != "1") {
      Fail(ErrorCode::kInvalid,
           "\"{}\" in `axes` is not a name. Give each axis a name, and any size in `sizes`",
           Printable(token));
    }
    if (std::max(names_.size(), axes.size()) > kMaxRank) {
      Fail(ErrorCode::kInvalid, "`axes` has more than {} axes", kMaxRank);
    }
  }
  if (is_open) Fail(ErrorCode::kInvalid, "`axes` has a parenthesis that is not closed");
}

std::optional<size_t> AxesPattern::BareEllipsisAxis(Side side) const {
  const Group ellipsis = {
      static_cast<size_t>(std::ranges::find(names_, kEllipsis) - names_.begin())};
  const auto found = std::ranges::find(axes_[side], ellipsis);
  if (found == axes_[side].end() || merges_ellipsis_[side]) return std::nullopt;
  return found - axes_[side].begin();
}

void AxesPattern::CheckCanLead(Side side, size_t placeholders) const {
  if (axes_[side].size() >= placeholders || BareEllipsisAxis(side)) return;
  Fail(ErrorCode::kInvalid, "the {} has {}, and each needs a leading axis on its side of `axes`",
       SideWord(side), Counted(placeholders, "placeholder", "placeholders"));
}

bool AxesPattern::AreSame(size_t source_axis, size_t target_axis) const {
  const auto is_fixed = [&](Side side, size_t axis) {
    return axis < BareEllipsisAxis(side).value_or(axes_[side].size());
  };
  return is_fixed(Side::kSource, source_axis) && is_fixed(Side::kTarget, target_axis) &&
         axes_.source[source_axis].size() == 1 &&
         axes_.source[source_axis] == axes_.target[target_axis];
}

void AxesPattern::RemoveAxis(Side side, size_t axis) {
  axes_[side].erase(axes_[side].begin() + static_cast<ptrdiff_t>(axis));
}

void AxesPattern::Expand(const BySide<std::optional<size_t>>& ranks, size_t removed) {
  const size_t ellipsis = std::ranges::find(names_, kEllipsis) - names_.begin();
  if (ellipsis < names_.size()) {
    std::optional<size_t> count;
    for (const Side side : kBothSides) {
      if (count || !ranks[side] || !BareEllipsisAxis(side)) continue;
      count = std::max(*ranks[side] + 1, axes_[side].size()) - axes_[side].size();
    }
    if (!count) Fail(ErrorCode::kMismatch, "nothing says how many axes \"...\" stands for");
    Group factors(*count);
    std::iota(factors.begin(), factors.end(), names_.size());
    for (size_t i = 0; i < *count; ++i) names_.emplace_back("an unnamed axis");
    for (const Side side : kBothSides) {
      for (Group& group : std::exchange(axes_[side], {})) {
        const auto at = std::ranges::find(group, ellipsis);
        if (at != group.end() && !merges_ellipsis_[side]) {
          for (const size_t factor : factors) axes_[side].push_back({factor});
          continue;
        }
        if (at != group.end()) group.insert(group.erase(at), factors.begin(), factors.end());
        axes_[side].push_back(std::move(group));
      }
    }
  }
  if (names_.size() > kMaxRank) Fail(ErrorCode::kMismatch, "it has more than {} axes", kMaxRank);
  for (const Side side : kBothSides) {
    if (!ranks[side] || *ranks[side] == axes_[side].size()) continue;
    Fail(ErrorCode::kMismatch, "it needs a {} with {}, and that has {}, counting placeholders",
         SideWord(side), Counted(axes_[side].size() + removed, "axis", "axes"),
         *ranks[side] + removed);
  }
}

// From the last axis, since it is the first ones that tend to be padded or resized.
bool AxesPattern::SolveOne(Side side, const Dims& shape, Dims& sizes) const {
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Group& group = axes_[side][axis];
    Group unknown;
    int64_t known = 1;
    for (const size_t factor : group) {
      if (sizes[factor] == kUnknownSize) unknown.push_back(factor);
      if (sizes[factor] != kUnknownSize) known = CheckedProduct(known, sizes[factor]);
    }
    if (unknown.size() != 1 || known == 0) continue;
    if (shape[axis] % known != 0) {
      Fail(ErrorCode::kMismatch, "{} is {} in the {}, which {} does not divide", TextOf(group),
           shape[axis], SideWord(side), known);
    }
    sizes[unknown[0]] = shape[axis] / known;
    return true;
  }
  return false;
}

Dims AxesPattern::SolveInPart(const std::map<std::string, int64_t>& sizes,
                              const BySide<std::optional<Dims>>& shapes) const {
  Dims solved(names_.size(), kUnknownSize);
  for (size_t factor = 0; factor < names_.size(); ++factor) {
    if (const auto given = sizes.find(names_[factor]); given != sizes.end()) {
      solved[factor] = given->second;
    }
  }
  const auto solve_one = [&](Side side) {
    return shapes[side] && SolveOne(side, *shapes[side], solved);
  };
  while (std::ranges::any_of(kBothSides, solve_one)) {
  }
  return solved;
}

bool AxesPattern::SourceGives(size_t axis, const std::map<std::string, int64_t>& sizes,
                              const std::optional<Dims>& source) const {
  const Dims solved = SolveInPart(sizes, {source, std::nullopt});
  return std::ranges::none_of(axes_.target[axis],
                              [&](size_t factor) { return solved[factor] == kUnknownSize; });
}

Dims AxesPattern::Solve(const std::map<std::string, int64_t>& sizes,
                        const BySide<std::optional<Dims>>& shapes) const {
  Dims solved = SolveInPart(sizes, shapes);
  std::vector<std::string> unknown;
  int64_t volume = 1;
  for (const Group& group : axes_.source) {
    for (const size_t factor : group) {
      if (solved[factor] == kUnknownSize) unknown.push_back(names_[factor]);
      volume = CheckedProduct(volume, std::max<int64_t>(solved[factor], 1));
    }
  }
  if (unknown.empty()) return solved;
  Fail(ErrorCode::kMismatch, "nothing gives the size of {}. Put what is missing into `sizes`",
       Abridged(unknown, unknown.size(), " or "));
}

std::vector<Dims> AxesPattern::FactorsOf(Side side, const Dims& sizes) const {
  std::vector<Dims> factors;
  for (const Group& group : axes_[side]) {
    Dims& of_axis = factors.emplace_back();
    for (const size_t factor : group) of_axis.push_back(sizes[factor]);
  }
  return factors;
}

Dims AxesPattern::ShapeOf(Side side, const Dims& sizes) const {
  Dims shape;
  for (const Dims& of_axis : FactorsOf(side, sizes)) shape.push_back(Volume(of_axis));
  return shape;
}

std::string AxesPattern::TextOf(const Group& group) const {
  std::vector<std::string> names;
  for (const size_t factor : group) names.push_back(names_[factor]);
  const std::string text = Abridged(names, names.size(), " ");
  return group.size() == 1 ? text : "(" + text + ")";
}

}  // namespace shardkeep
