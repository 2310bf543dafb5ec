#include "array/frame.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

namespace shardkeep {
namespace {

Box WithAxis(Box box, int64_t origin, int64_t extent) {
  box.origin.push_back(origin);
  box.shape.push_back(extent);
  return box;
}

// Appends to `before` each box of `factors` that is part of the range [begin, end) of their axis:
// the end of one step of the outermost, its whole steps, and the start of one more.
void SplitRange(const Box& before, std::span<const int64_t> factors, int64_t begin, int64_t end,
                std::vector<Box>& boxes) {
  if (factors.empty()) return boxes.push_back(before);
  const std::span<const int64_t> inner = factors.subspan(1);
  const int64_t unit = std::accumulate(inner.begin(), inner.end(), int64_t{1}, std::multiplies());
  while (begin < end) {
    const int64_t step = begin / unit;
    const int64_t steps = begin % unit == 0 ? std::max<int64_t>((end - begin) / unit, 1) : 1;
    const int64_t stop = std::min(end, (step + steps) * unit);
    SplitRange(WithAxis(before, step, steps), inner, begin % unit,
               std::min(stop - step * unit, unit), boxes);
    begin = stop;
  }
}

Box CoverInArray(const Frame& frame, const Box& of_factors) {
  const Box in_stack = frame.CoverInStack(of_factors);
  Box box;
  for (size_t axis = frame.leading; axis < in_stack.shape.size(); ++axis) {
    box = WithAxis(std::move(box), in_stack.origin[axis] - frame.place.origin[axis],
                   in_stack.shape[axis]);
  }
  return box;
}

template <typename Byte>
std::vector<BasicView<Byte>> SplitView(const Frame& frame, const BasicView<Byte>& view) {
  Dims strides;
  for (size_t axis = 0; axis < frame.factors->size(); ++axis) {
    const int64_t stride = axis < frame.leading ? 0 : view.strides[axis - frame.leading];
    for (const int64_t unit : DenseStrides((*frame.factors)[axis], 1)) {
      strides.push_back(unit * stride);
    }
  }
  std::vector<BasicView<Byte>> views;
  for (const Box& box : frame.Split(view.box)) {
    views.push_back({box, AddressOf(view, CoverInArray(frame, box).origin), strides});
  }
  return views;
}

}  // namespace

Dims Frame::Shape() const {
  return {place.shape.begin() + static_cast<ptrdiff_t>(leading), place.shape.end()};
}

std::vector<Box> Frame::Split(const Box& box) const {
  std::vector<Box> boxes(1);
  for (size_t axis = 0; axis < factors->size(); ++axis) {
    int64_t begin = place.origin[axis];
    int64_t end = begin + place.shape[axis];
    if (axis >= leading) {
      begin += box.origin[axis - leading];
      end = std::min(end, begin + box.shape[axis - leading]);
    }
    if (begin >= end) return {};
    for (const Box& before : std::exchange(boxes, {})) {
      SplitRange(before, (*factors)[axis], begin, end, boxes);
    }
  }
  return boxes;
}

std::vector<View> Frame::Split(const View& view) const { return SplitView(*this, view); }

std::vector<ConstView> Frame::Split(const ConstView& view) const { return SplitView(*this, view); }

Box Frame::CoverInStack(const Box& of_factors) const {
  Box box;
  size_t factor = 0;
  for (const Dims& sizes : *factors) {
    int64_t first = 0;
    int64_t last = 0;
    for (const int64_t size : sizes) {
      first = first * size + of_factors.origin[factor];
      last = last * size + of_factors.origin[factor] + of_factors.shape[factor] - 1;
      ++factor;
    }
    box = WithAxis(std::move(box), first, last + 1 - first);
  }
  return box;
}

std::optional<Box> Frame::Cover(const Box& of_factors, const Box& within) const {
  std::optional<Box> cover;
  for (const Box& piece : Split(within)) {
    const std::optional<Box> common = Intersect(piece, of_factors);
    if (!common) continue;
    const Box box = CoverInArray(*this, *common);
    cover = cover ? Hull(*cover, box) : box;
  }
  return cover;
}

}  // namespace shardkeep
