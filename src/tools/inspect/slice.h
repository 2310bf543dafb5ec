// Parses the index that may follow a leaf's name in `shardkeep show`, as in `kernel[0, 2:8]`.

#pragma once

#include <string_view>
#include <vector>

#include "array/box.h"

namespace shardkeep {

// A part of an array, as NumPy's indexing gives it.
struct Slice {
  Box box;
  std::vector<bool> kept;  // For each axis: false if a single index drops it.

  // `extents` without those of the dropped axes.
  Dims Kept(const Dims& extents) const;
};

// Takes "3", "-1", "2:8", ":" and "..." between commas; "" is the whole array. Else kInvalid.
Slice ParseSlice(std::string_view text, const Dims& shape);

}  // namespace shardkeep
