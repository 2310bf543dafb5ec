// The inner loop of a copy whose source and destination are dense along different axes. CopyRegion
// (view.h) finds such a pair of axes, and calls Transpose for each matrix that they span.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardkeep {

// The fewest rows and columns that Transpose takes: as many elements as fill a vector register.
// 0 if it has no code for elements of this size.
size_t MinTransposedExtent(size_t item_size);

// Element `j` of the row at `from + from_rows[i]` becomes element `i` of the row at
// `to + to_rows[j]`. Rows are dense and may lie anywhere, so several axes can act as one.
void Transpose(const std::byte* from, std::span<const int64_t> from_rows, std::byte* to,
               std::span<const int64_t> to_rows, size_t item_size);

}  // namespace shardkeep
