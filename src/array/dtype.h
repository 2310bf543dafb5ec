// The element types of arrays, with their names, sizes and classes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace shardkeep {

// Every element type of NumPy and ml_dtypes that JAX can hold. Types narrower than a byte take a
// whole byte, with the value in its low bits. Files store the name, never the number.
enum class DType : uint8_t {
  kBool,
  kInt1,
  kInt2,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint1,
  kUint2,
  kUint4,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat4E2m1fn,
  kFloat6E2m3fn,
  kFloat6E3m2fn,
  kFloat8E3m4,
  kFloat8E4m3,
  kFloat8E4m3b11fnuz,
  kFloat8E4m3fn,
  kFloat8E4m3fnuz,
  kFloat8E5m2,
  kFloat8E5m2fnuz,
  kFloat8E8m0fnu,
  kBfloat16,
  kFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

enum class DTypeClass : uint8_t { kBool, kInteger, kFloating, kComplex };

// NumPy's name, which is also Zarr v3's: "float32", "bfloat16", "float8_e4m3fn".
std::string_view NameOf(DType dtype);
std::optional<DType> DTypeNamed(std::string_view name);

size_t ItemSize(DType dtype);
DTypeClass ClassOf(DType dtype);

}  // namespace shardkeep
