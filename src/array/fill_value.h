// A Zarr array's fill value is the element that stands in for chunks that are not stored. These
// functions convert it between JSON and bytes when Zarr metadata is parsed or written.

#pragma once

#include <string>
#include <string_view>

#include "array/dtype.h"
#include "base/json.h"

namespace shardkeep {

// The bytes of the element that a Zarr `fill_value` stands for. One that does not suit `dtype` is
// kCorrupt.
std::string ParseFillValue(const Json& value, DType dtype);

// The inverse, as JSON. Every NaN is written as "NaN".
std::string FillValueText(std::string_view element, DType dtype);

// The number 0 as a `fill_value` of `dtype`.
std::string_view ZeroFillText(DType dtype);

}  // namespace shardkeep
