// A view describes where a box of an array lies in memory. Saves and loads copy regions between
// views of chunks and views of the caller's arrays, whatever the strides of either.

#pragma once

#include <cstddef>

#include "array/box.h"
#include "array/dtype.h"

namespace shardkeep {

// Memory that holds one box of an array. It owns nothing.
template <typename Byte>
struct BasicView {
  Box box;
  Byte* data = nullptr;  // The element at `box.origin`.
  Dims strides;          // In bytes; they may be zero or negative, and need not be aligned.
};
using View = BasicView<std::byte>;
using ConstView = BasicView<const std::byte>;

// The strides of a C-order array.
Dims DenseStrides(const Dims& shape, size_t item_size);

template <typename Byte>
BasicView<Byte> DenseView(const Box& box, Byte* data, size_t item_size) {
  return {box, data, DenseStrides(box.shape, item_size)};
}

template <typename Byte>
Byte* AddressOf(const BasicView<Byte>& view, const Dims& position) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    offset += (position[axis] - view.box.origin[axis]) * view.strides[axis];
  }
  return view.data + offset;
}

// The start of `region` in `view`, if the view holds all of it as one run of bytes in C order.
// Otherwise null.
std::byte* ContiguousRun(const View& view, const Box& region, size_t item_size);
const std::byte* ContiguousRun(const ConstView& view, const Box& region, size_t item_size);

// Clears what `view` has beyond the end of an array of this shape.
void ZeroOutside(const View& view, const Dims& shape, size_t item_size);

// Copies `region`, which both views contain, in the longest runs that their strides allow. Views
// that are dense along different axes are transposed in blocks.
void CopyRegion(const Box& region, const ConstView& from, const View& to, size_t item_size);

// CopyRegion with a Cast of each element; a plain copy if the types are the same.
void CastRegion(const Box& region, const ConstView& from, DType from_dtype, const View& to,
                DType to_dtype);

}  // namespace shardkeep
