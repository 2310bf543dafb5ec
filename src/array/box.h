// The geometry of arrays: shapes, rectangular regions (Box), and the division of an array into
// equal cells (Grid). Saves and loads use it to work out which stored chunks overlap which shards
// in memory.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace shardkeep {

// One number per axis: a shape, a position or strides. Rank 0 is a scalar.
using Dims = std::vector<int64_t>;

// NumPy 2's limit on the number of axes.
inline constexpr size_t kMaxRank = 64;
// A pebibyte: beyond any real array, and small enough that sizes and offsets cannot overflow.
inline constexpr uint64_t kMaxArrayBytes = uint64_t{1} << 50;

// The number of elements. A shape from outside must pass CheckShape first.
int64_t Volume(const Dims& shape);

// Throws kCorrupt for a negative extent, or a rank or size (ignoring zero extents) above the
// limits.
void CheckShape(const Dims& shape, size_t item_size);

// As Python prints a tuple: "()", "(3,)", "(3, 4)".
std::string ShapeText(const Dims& shape);

// A rectangular part of an array.
struct Box {
  Dims origin;
  Dims shape;

  static Box Whole(const Dims& shape) { return {Dims(shape.size(), 0), shape}; }
  bool operator==(const Box&) const = default;
};

// Nothing if they share no element.
std::optional<Box> Intersect(const Box& a, const Box& b);
bool Contains(const Box& outer, const Box& inner);
// The smallest box that covers both.
Box Hull(const Box& a, const Box& b);
// Positions compare as they are ordered in memory.
Dims LastElement(const Box& box);

// An array cut into equal cells, numbered in C order. Cells at the edge overhang the array.
class Grid {
 public:
  // Extents of `cell_shape` are positive.
  Grid(Dims shape, Dims cell_shape);

  // The number of cells: 1 for rank 0, and 0 for an array with no elements.
  int64_t size() const { return size_; }
  // The number of cells along each axis.
  const Dims& counts() const { return counts_; }

  Dims Position(int64_t index) const;
  int64_t IndexAt(const Dims& position) const;
  // With its overhang.
  Box Cell(int64_t index) const;
  // Without its overhang.
  Box ClippedCell(int64_t index) const;

  // Visits the cells that share an element with `box`, in ascending order.
  void ForEachOverlap(const Box& box, const std::function<void(int64_t index)>& visit) const;

 private:
  Dims shape_;
  Dims cell_shape_;
  Dims counts_;
  int64_t size_;
};

// A cell shape that cuts `shape` into pieces of at most `max_elements` (at least 1) that follow one
// another in C order, as large and as even as possible: 1 on the leading axes, whole on the last.
Dims SlabShape(const Dims& shape, int64_t max_elements);

}  // namespace shardkeep
