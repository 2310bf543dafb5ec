// Conversion between element types, for a load or a tool that asks for another dtype than the
// stored one. Check the pair with CanCast, and then call Cast on packed elements.

#pragma once

#include <cstddef>

#include "array/dtype.h"
#include "base/bytes.h"

namespace shardkeep {

// The type of the real and the imaginary part.
DType PartOf(DType complex);

// Whether a load may change the type: within floating, within integer or within complex types.
bool CanCast(DType from, DType to);

// Converts `count` packed elements, at any alignment. Floating values round exactly as NumPy with
// ml_dtypes does. An integer that does not fit is kMismatch, and the message gives its value.
// Beyond CanCast, any real type converts to float64, for statistics.
void Cast(DType from, const std::byte* in, DType to, std::byte* out, size_t count);

// True for integer types narrower than a byte.
bool HasUnusedBits(DType dtype);

// Clears the unused high bits of integer types narrower than a byte, which some writers set.
// Does nothing for other types.
void ClearUnusedBits(DType dtype, MutableBytes elements);

// Cast, for two different floating types.
void CastFloats(DType from, const std::byte* in, DType to, std::byte* out, size_t count);

}  // namespace shardkeep
