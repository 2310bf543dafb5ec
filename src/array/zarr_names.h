// How Zarr metadata spells types and codecs. Parsing (zarr_parse.cc) and writing (zarr.cc) share
// these tables.

#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "array/dtype.h"

namespace shardkeep {

// NumPy's codes, without the byte order. Version 2 spells other types by name.
inline constexpr auto kZarr2TypeCodes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::kBool, "b1"},
    {DType::kInt8, "i1"},
    {DType::kInt16, "i2"},
    {DType::kInt32, "i4"},
    {DType::kInt64, "i8"},
    {DType::kUint8, "u1"},
    {DType::kUint16, "u2"},
    {DType::kUint32, "u4"},
    {DType::kUint64, "u8"},
    {DType::kFloat16, "f2"},
    {DType::kFloat32, "f4"},
    {DType::kFloat64, "f8"},
    {DType::kComplex64, "c8"},
    {DType::kComplex128, "c16"},
});

// In the order of Codec::Kind.
inline constexpr std::array<std::string_view, 4> kZarrCodecNames = {"crc32c", "zstd", "gzip",
                                                                    "blosc"};

// In the order of Codec::Shuffle. Version 2 uses the numbers.
inline constexpr std::array<std::string_view, 3> kZarrShuffleNames = {"noshuffle", "shuffle",
                                                                      "bitshuffle"};

}  // namespace shardkeep
