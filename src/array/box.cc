#include "array/box.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

int64_t DivideUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

}  // namespace

int64_t Volume(const Dims& shape) {
  int64_t volume = 1;
  for (const int64_t extent : shape) volume *= extent;
  return volume;
}

void CheckShape(const Dims& shape, size_t item_size) {
  if (shape.size() > kMaxRank) {
    Fail(ErrorCode::kCorrupt, "a shape has {} axes, above the limit of {}", shape.size(), kMaxRank);
  }
  uint64_t bytes = std::max<size_t>(item_size, 1);
  for (const int64_t extent : shape) {
    if (extent < 0) {
      Fail(ErrorCode::kCorrupt, "the shape {} has a negative extent", ShapeText(shape));
    }
    if (static_cast<uint64_t>(extent) > kMaxArrayBytes / bytes) {
      Fail(ErrorCode::kCorrupt, "the shape {} is above the limit of {} for one array",
           ShapeText(shape), HumanBytes(kMaxArrayBytes));
    }
    bytes *= std::max<int64_t>(extent, 1);
  }
}

std::string ShapeText(const Dims& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

std::optional<Box> Intersect(const Box& a, const Box& b) {
  const size_t rank = a.shape.size();
  SK_CHECK(b.shape.size() == rank);
  const auto begin = [&](size_t axis) { return std::max(a.origin[axis], b.origin[axis]); };
  const auto end = [&](size_t axis) {
    return std::min(a.origin[axis] + a.shape[axis], b.origin[axis] + b.shape[axis]);
  };
  // A miss, which is the common case, allocates nothing.
  for (size_t axis = 0; axis < rank; ++axis) {
    if (begin(axis) >= end(axis)) return std::nullopt;
  }
  Box shared{Dims(rank), Dims(rank)};
  for (size_t axis = 0; axis < rank; ++axis) {
    shared.origin[axis] = begin(axis);
    shared.shape[axis] = end(axis) - begin(axis);
  }
  return shared;
}

bool Contains(const Box& outer, const Box& inner) {
  SK_CHECK(outer.shape.size() == inner.shape.size());
  for (size_t axis = 0; axis < outer.shape.size(); ++axis) {
    const int64_t offset = inner.origin[axis] - outer.origin[axis];
    if (offset < 0 || offset + inner.shape[axis] > outer.shape[axis]) return false;
  }
  return true;
}

Box Hull(const Box& a, const Box& b) {
  Box hull = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    hull.origin[axis] = std::min(a.origin[axis], b.origin[axis]);
    hull.shape[axis] = std::max(a.origin[axis] + a.shape[axis], b.origin[axis] + b.shape[axis]) -
                       hull.origin[axis];
  }
  return hull;
}

Dims LastElement(const Box& box) {
  Dims last = box.origin;
  for (size_t axis = 0; axis < last.size(); ++axis) last[axis] += box.shape[axis] - 1;
  return last;
}

Grid::Grid(Dims shape, Dims cell_shape)
    : shape_(std::move(shape)), cell_shape_(std::move(cell_shape)), counts_(shape_.size()) {
  SK_CHECK(cell_shape_.size() == shape_.size());
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    SK_CHECK(cell_shape_[axis] > 0);
    counts_[axis] = DivideUp(shape_[axis], cell_shape_[axis]);
  }
  size_ = Volume(counts_);
}

Dims Grid::Position(int64_t index) const {
  SK_CHECK(index >= 0 && index < size_);
  Dims position(counts_.size());
  for (size_t axis = counts_.size(); axis-- > 0;) {
    position[axis] = index % counts_[axis];
    index /= counts_[axis];
  }
  return position;
}

int64_t Grid::IndexAt(const Dims& position) const {
  int64_t index = 0;
  for (size_t axis = 0; axis < counts_.size(); ++axis) {
    index = index * counts_[axis] + position[axis];
  }
  return index;
}

Box Grid::Cell(int64_t index) const {
  Box cell{Position(index), cell_shape_};
  for (size_t axis = 0; axis < shape_.size(); ++axis) cell.origin[axis] *= cell_shape_[axis];
  return cell;
}

Box Grid::ClippedCell(int64_t index) const {
  Box cell = Cell(index);
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    cell.shape[axis] = std::min(cell.shape[axis], shape_[axis] - cell.origin[axis]);
  }
  return cell;
}

void Grid::ForEachOverlap(const Box& box, const std::function<void(int64_t index)>& visit) const {
  const size_t rank = shape_.size();
  SK_CHECK(box.shape.size() == rank);
  Dims first(rank);
  Dims last(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t begin = std::max<int64_t>(box.origin[axis], 0);
    const int64_t end = std::min(box.origin[axis] + box.shape[axis], shape_[axis]);
    if (begin >= end) return;
    first[axis] = begin / cell_shape_[axis];
    last[axis] = (end - 1) / cell_shape_[axis];
  }
  for (Dims position = first;;) {
    visit(IndexAt(position));
    size_t axis = rank;
    for (; axis > 0 && position[axis - 1] == last[axis - 1]; --axis) {
      position[axis - 1] = first[axis - 1];
    }
    if (axis == 0) return;
    ++position[axis - 1];
  }
}

Dims SlabShape(const Dims& shape, int64_t max_elements) {
  Dims slab(shape.size(), 1);
  int64_t room = std::max<int64_t>(max_elements, 1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    if (extent > room) {
      slab[axis] = DivideUp(extent, DivideUp(extent, room));
      break;
    }
    slab[axis] = extent;
    room /= extent;
  }
  return slab;
}

}  // namespace shardkeep
