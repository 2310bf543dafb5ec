// What happens to the elements of a stored array on their way into memory, if a rule for weights
// applies to it. A reader asks NeededOf which part of each chunk a view wants, and hands what it
// has decoded to CopyInto. Without a Transform, both are a plain intersection of boxes.

#pragma once

#include <optional>

#include "array/dtype.h"
#include "array/frame.h"
#include "array/view.h"

namespace shardkeep {

// `x * scale + offset`, worked out in float64 and rounded once.
struct Affine {
  double scale = 1;
  double offset = 0;
  bool is_inverse = false;  // `(x - offset) / scale` instead.

  bool changes_values() const { return scale != 1 || offset != 0; }
};

// The views that are filled through one have boxes of its frame's factors.
struct Transform {
  Frame frame;
  Affine affine;  // Only for floating types.
};

// The smallest part of `stored`, a box of the stored array, that has all that a view with the box
// `wanted` needs of it. Nothing if it needs none. `transform` may be null, here and below.
std::optional<Box> NeededOf(const Box& stored, const Box& wanted, const Transform* transform);

// Fills as much of `to` as `from` has, which holds a box of the stored array.
void CopyInto(const View& to, DType to_dtype, const ConstView& from, DType from_dtype,
              const Transform* transform);

}  // namespace shardkeep
