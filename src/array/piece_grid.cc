#include "array/piece_grid.h"

#include <algorithm>

namespace shardkeep {
namespace {

Dims PieceShape(const Dims& shard, Dims chunk, int64_t max_elements) {
  std::ranges::transform(chunk, shard, chunk.begin(), std::ranges::min);
  if (Volume(chunk) > max_elements) return SlabShape(shard, max_elements);
  Dims piece = SlabShape(Grid(shard, chunk).counts(), max_elements / Volume(chunk));
  for (size_t axis = 0; axis < piece.size(); ++axis) {
    piece[axis] = std::min(piece[axis] * chunk[axis], shard[axis]);
  }
  return piece;
}

}  // namespace

PieceGrid::PieceGrid(const Dims& shard_shape, const Dims& chunk_shape, int64_t max_elements)
    : shard_shape_(shard_shape),
      piece_shape_(PieceShape(shard_shape, chunk_shape, max_elements)),
      grid_(shard_shape, piece_shape_) {}

Box PieceGrid::Part(int64_t index) const {
  Box part = grid_.Cell(index);
  for (size_t axis = 0; axis < part.shape.size(); ++axis) {
    const int64_t last_start = shard_shape_[axis] - piece_shape_[axis];
    if (part.origin[axis] >= last_start) {
      part.origin[axis] = last_start;
    } else {
      part.shape[axis] = std::min(part.shape[axis], last_start - part.origin[axis]);
    }
  }
  return part;
}

void PieceGrid::ForEachOverlap(const Box& box, const std::function<void(int64_t)>& visit) const {
  Box on_grid = box;
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    // The shard's last element, which is in the grid's last cell, stands for all the last part.
    const auto place = [&](int64_t at) {
      return at >= shard_shape_[axis] - piece_shape_[axis] ? shard_shape_[axis] - 1 : at;
    };
    on_grid.origin[axis] = place(box.origin[axis]);
    on_grid.shape[axis] = place(box.origin[axis] + box.shape[axis] - 1) + 1 - on_grid.origin[axis];
  }
  grid_.ForEachOverlap(on_grid, visit);
}

}  // namespace shardkeep
