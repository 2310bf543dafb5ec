// The geometry behind rules for weights. Two sets of arrays that hold the same elements, stacked,
// joined, reshaped and transposed differently, meet in one space of "factors": the axes of an
// einops pattern. A Frame says where one array lies in that space. A box of the array is then a few
// boxes of factors, and moving elements from one set to the other is a strided copy between those.
//
//   a tensor (576, 576), number 3 of 30      one of 30 arrays
//   the stack (30, 576, 576)                 `place` is ((3, 0, 0), (1, 576, 576))
//   "layer (heads dim) embed"                `factors` is ((30), (9, 64), (576))

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "array/box.h"
#include "array/view.h"

namespace shardkeep {

struct Frame {
  // For each axis of the stack, the sizes that it splits into, outermost first.
  std::shared_ptr<const std::vector<Dims>> factors;
  Box place;           // In the stack. The array may go on beyond it, with padding.
  size_t leading = 0;  // So many axes of the stack only count arrays, and are not the array's own.

  // Of the array, without its padding.
  Dims Shape() const;

  // The boxes of factors that together are `box` of the array. Padding is left out.
  std::vector<Box> Split(const Box& box) const;
  // The same for memory that holds such a box.
  std::vector<View> Split(const View& view) const;
  std::vector<ConstView> Split(const ConstView& view) const;

  // The smallest box of the stack that covers this box of factors.
  Box CoverInStack(const Box& of_factors) const;
  // The smallest box of the array that covers what `of_factors` has of `within`, if it has any.
  std::optional<Box> Cover(const Box& of_factors, const Box& within) const;
};

}  // namespace shardkeep
