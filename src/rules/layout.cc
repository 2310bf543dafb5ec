#include "rules/layout.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// As many tensors as a safetensors model may have.
constexpr int64_t kMaxArraysOfRule = 1 << 20;

class LayoutSolver {
 public:
  LayoutSolver(const Rule& rule, AxesPattern axes, const LayoutQuestion& question)
      : rule_(rule),
        axes_(std::move(axes)),
        question_(question),
        parts_{rule.sources.size(), rule.targets.size()} {}

  RuleLayout Solve() {
    axes_.Expand({RankOf(Side::kSource), RankOf(Side::kTarget)}, question_.carried);
    for (const Side side : kBothSides) {
      if (axes_.axes(side).size() >= question_.stacking[side]) continue;
      Fail(ErrorCode::kMismatch, "it has more placeholders than there are axes");
    }
    if (rule_.join) FindJoinedAxes(*rule_.join);
    const BySide<std::optional<Dims>> shapes{WholeShape(Side::kSource), WholeShape(Side::kTarget)};
    sizes_ = axes_.Solve(rule_.sizes, shapes);
    for (const Side side : kBothSides) {
      if (shapes[side]) CheckFits(side, *shapes[side]);
    }
    return {{Place(Side::kSource), Place(Side::kTarget)},
            {Order(Side::kSource, Side::kTarget), Order(Side::kTarget, Side::kSource)}};
  }

 private:
  std::optional<size_t> RankOf(Side side) const {
    const std::optional<StackShape>& known = question_.known[side];
    return known ? std::optional(known->counts.size() + known->parts[0].size()) : std::nullopt;
  }

  // Parts of the source along an axis are parts of the target along the one that starts with the
  // same factor.
  void FindJoinedAxes(int64_t join) {
    const std::vector<AxesPattern::Group>& source = axes_.axes(Side::kSource);
    const auto rank = static_cast<int64_t>(source.size() - question_.stacking.source);
    if (join < -rank || join >= rank) {
      Fail(ErrorCode::kMismatch, "join={} is not an axis of a source, which has {}", join, rank);
    }
    joined_.source = question_.stacking.source + (join + rank) % rank;
    if (parts_.target == 1) return;
    const AxesPattern::Group& cut = source[joined_.source];
    const std::vector<AxesPattern::Group>& target = axes_.axes(Side::kTarget);
    for (size_t axis = question_.stacking.target; axis < target.size(); ++axis) {
      if (cut.empty() || target[axis].empty() || target[axis][0] != cut[0]) continue;
      joined_.target = axis;
      return;
    }
    Fail(ErrorCode::kMismatch,
         "the source is cut along {}, so an axis of the targets must begin so", axes_.TextOf(cut));
  }

  // Of a side's arrays once they are joined and stacked.
  std::optional<Dims> WholeShape(Side side) const {
    const std::optional<StackShape>& known = question_.known[side];
    if (!known) return std::nullopt;
    Dims shape = known->parts[0];
    for (size_t part = 1; part < known->parts.size(); ++part) {
      const size_t axis = joined_[side] - known->counts.size();
      Dims other = known->parts[part];
      const int64_t extent =
          other.size() == shape.size() ? std::exchange(other[axis], shape[axis]) : 0;
      if (other != shape) {
        Fail(ErrorCode::kMismatch, "the parts differ in more than axis {}, which joins them", axis);
      }
      shape[axis] += extent;
    }
    shape.insert(shape.begin(), known->counts.begin(), known->counts.end());
    return shape;
  }

  void CheckFits(Side side, const Dims& shape) const {
    const Dims made = axes_.ShapeOf(side, sizes_);
    const bool is_target = side == Side::kTarget;
    const bool resizes = is_target && question_.resizes && parts_.target == 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool can_pad =
          is_target && axis >= question_.stacking.target && made[axis] < shape[axis];
      if (made[axis] == shape[axis]) continue;
      const std::string name = axes_.TextOf(axes_.axes(side)[axis]);
      if (resizes || (can_pad && rule_.pad)) {
        // A size that was taken from the target may be the very one that has changed.
        if (axes_.SourceGives(axis, rule_.sizes, WholeShape(Side::kSource))) continue;
        Fail(ErrorCode::kMismatch,
             "the target has another size than the source, and nothing says whether {} or an axis "
             "beside it has changed. Put the source's size of one into `sizes`",
             name);
      }
      if (!is_target) {
        Fail(ErrorCode::kMismatch, "{} is {} in the source, and its sizes multiply to {}", name,
             shape[axis], made[axis]);
      }
      Fail(ErrorCode::kMismatch, "it gives {}, in which {} is {}, where the target has {}{}",
           ShapeText(made), name, made[axis], shape[axis],
           can_pad && std::ranges::equal(made, shape, std::less_equal())
               ? ". With pad=True, zeros would fill the rest"
               : "");
    }
  }

  // The extent of each part along the joined axis, which has `total`.
  Dims PartExtents(Side side, int64_t total) const {
    const std::optional<StackShape>& known = question_.known[side];
    Dims extents;
    for (size_t part = 0; known && part < parts_[side]; ++part) {
      extents.push_back(known->parts[part][joined_[side] - known->counts.size()]);
    }
    if (rule_.parts.empty() && known) return extents;
    if (rule_.parts.empty()) {
      Fail(ErrorCode::kMismatch,
           "nothing says how large each part is. Give their proportions, such as parts=[4, 1, 1], "
           "or {}",
           side == Side::kSource ? "a template" : "a target");
    }
    const int64_t sum = std::accumulate(rule_.parts.begin(), rule_.parts.end(), int64_t{0});
    const int64_t common = std::gcd(total, sum);
    Dims wanted;
    for (const int64_t part : rule_.parts) {
      if (part % (sum / common) != 0) {
        Fail(ErrorCode::kMismatch, "`parts` does not divide the joined axis, which is {}", total);
      }
      wanted.push_back(total / common * (part / (sum / common)));
    }
    if (known && wanted != extents) {
      Fail(ErrorCode::kMismatch, "`parts` calls for {}, and the parts have {}", ShapeText(wanted),
           ShapeText(extents));
    }
    return wanted;
  }

  SideLayout Place(Side side) const {
    const Dims shape = axes_.ShapeOf(side, sizes_);
    const size_t leading = question_.stacking[side];
    SideLayout layout{{shape.begin(), shape.begin() + static_cast<ptrdiff_t>(leading)}};
    const Grid stack(layout.counts, Dims(leading, 1));
    if (stack.size() == 0 || stack.size() > kMaxArraysOfRule) {
      Fail(ErrorCode::kMismatch, "its placeholders would count {} arrays", stack.size());
    }
    const Dims extents = parts_[side] > 1 ? PartExtents(side, shape[joined_[side]]) : Dims();
    Frame frame{std::make_shared<const std::vector<Dims>>(axes_.FactorsOf(side, sizes_)),
                Box::Whole(shape), leading};
    std::fill_n(frame.place.shape.begin(), leading, 1);
    for (int64_t index = 0; index < stack.size(); ++index) {
      std::ranges::copy(stack.Position(index), frame.place.origin.begin());
      if (extents.empty()) layout.frames.push_back(frame);
      int64_t start = 0;
      for (const int64_t extent : extents) {
        Box& place = layout.frames.emplace_back(frame).place;
        place.origin[joined_[side]] = std::exchange(start, start + extent);
        place.shape[joined_[side]] = extent;
      }
    }
    return layout;
  }

  std::vector<size_t> Order(Side side, Side other) const {
    std::vector<size_t> positions(sizes_.size());
    size_t next = 0;
    for (const AxesPattern::Group& group : axes_.axes(other)) {
      for (const size_t factor : group) positions[factor] = next++;
    }
    std::vector<size_t> order;
    for (const AxesPattern::Group& group : axes_.axes(side)) {
      for (const size_t factor : group) order.push_back(positions[factor]);
    }
    return order;
  }

  const Rule& rule_;
  AxesPattern axes_;
  const LayoutQuestion& question_;
  BySide<size_t> parts_;
  BySide<size_t> joined_{};  // Among the axes of the stack.
  Dims sizes_;
};

}  // namespace

std::string StackText(const StackShape& stack) {
  std::string text;
  for (const int64_t count : stack.counts) {
    text += fmt::format("{}{}", text.empty() ? "" : " x ", count);
  }
  std::vector<std::string> parts(stack.parts.size());
  std::ranges::transform(stack.parts, parts.begin(), ShapeText);
  return text + (text.empty() ? "" : " of ") + Abridged(parts, kMaxRank, " and ");
}

RuleLayout LayOutRule(const Rule& rule, AxesPattern axes, const LayoutQuestion& question) {
  return LayoutSolver(rule, std::move(axes), question).Solve();
}

}  // namespace shardkeep
