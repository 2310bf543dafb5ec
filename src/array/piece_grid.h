// A shard is the box of an array that one device holds. Saves and loads use a PieceGrid to move a
// large shard a piece at a time, which bounds the memory that the transfer takes.

#pragma once

#include <cstdint>
#include <functional>

#include "array/box.h"

namespace shardkeep {

// Cuts a shard that is too large to move to or from a device at once into pieces of one shape, so
// that one compiled program serves them all.
//
// Where the piece does not divide the shard, the last one is moved back until it fits, and so
// overlaps the one before. That one's part then stops short: the parts of all pieces tile the
// shard.
//
//   shard    |-----------------|
//   pieces   |------|------|
//                       |------|
//   parts    |------|---|------|
class PieceGrid {
 public:
  // Pieces have at most `max_elements`, and are whole chunks where a chunk is no larger than that.
  PieceGrid(const Dims& shard_shape, const Dims& chunk_shape, int64_t max_elements);

  const Dims& piece_shape() const { return piece_shape_; }
  int64_t size() const { return grid_.size(); }

  // Within the shard. It starts where its piece does, and in C order of the pieces, whatever a
  // piece has beyond its part belongs to a later one.
  Box Part(int64_t index) const;

  // Visits the pieces whose parts share an element with `box`, which lies within the shard.
  void ForEachOverlap(const Box& box, const std::function<void(int64_t index)>& visit) const;

 private:
  Dims shard_shape_;
  Dims piece_shape_;
  Grid grid_;
};

}  // namespace shardkeep
