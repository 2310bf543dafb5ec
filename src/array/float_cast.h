#pragma once

#include <cstddef>

#include "array/dtype.h"

namespace shardkeep {

// Cast, for two different floating types.
void CastFloats(DType from, const std::byte* in, DType to, std::byte* out, size_t count);

}  // namespace shardkeep
