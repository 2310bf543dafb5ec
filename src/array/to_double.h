// Converts elements of any type to doubles, so that the tools which print, compare or summarise
// values need no code for each dtype.

#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "array/view.h"

namespace shardkeep {

// Elements are converted this many at a time, so that they stay in the cache.
inline constexpr size_t kDoublesBatch = 2048;

// 2 for a complex type, and otherwise 1.
size_t ComponentsOf(DType dtype);

// Fills `out`, which has ComponentsOf(dtype) places for each element.
void ToDoubles(DType dtype, const std::byte* elements, std::span<double> out);

// Passes the elements of `view` in batches, with magnitudes for complex ones.
void ForEachDouble(const ConstView& view, DType dtype,
                   const std::function<void(std::span<const double>)>& visit);

// An element of an integer type, without the rounding that a double would bring.
long double ExactInteger(DType dtype, const std::byte* element);

}  // namespace shardkeep
