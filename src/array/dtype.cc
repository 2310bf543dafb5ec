#include "array/dtype.h"

#include <array>

namespace shardkeep {
namespace {

struct DTypeRow {
  DType dtype;
  std::string_view name;
  size_t item_size;
  DTypeClass kind;
};

constexpr auto kDTypes = std::to_array<DTypeRow>({
    {DType::kBool, "bool", 1, DTypeClass::kBool},
    {DType::kInt1, "int1", 1, DTypeClass::kInteger},
    {DType::kInt2, "int2", 1, DTypeClass::kInteger},
    {DType::kInt4, "int4", 1, DTypeClass::kInteger},
    {DType::kInt8, "int8", 1, DTypeClass::kInteger},
    {DType::kInt16, "int16", 2, DTypeClass::kInteger},
    {DType::kInt32, "int32", 4, DTypeClass::kInteger},
    {DType::kInt64, "int64", 8, DTypeClass::kInteger},
    {DType::kUint1, "uint1", 1, DTypeClass::kInteger},
    {DType::kUint2, "uint2", 1, DTypeClass::kInteger},
    {DType::kUint4, "uint4", 1, DTypeClass::kInteger},
    {DType::kUint8, "uint8", 1, DTypeClass::kInteger},
    {DType::kUint16, "uint16", 2, DTypeClass::kInteger},
    {DType::kUint32, "uint32", 4, DTypeClass::kInteger},
    {DType::kUint64, "uint64", 8, DTypeClass::kInteger},
    {DType::kFloat4E2m1fn, "float4_e2m1fn", 1, DTypeClass::kFloating},
    {DType::kFloat6E2m3fn, "float6_e2m3fn", 1, DTypeClass::kFloating},
    {DType::kFloat6E3m2fn, "float6_e3m2fn", 1, DTypeClass::kFloating},
    {DType::kFloat8E3m4, "float8_e3m4", 1, DTypeClass::kFloating},
    {DType::kFloat8E4m3, "float8_e4m3", 1, DTypeClass::kFloating},
    {DType::kFloat8E4m3b11fnuz, "float8_e4m3b11fnuz", 1, DTypeClass::kFloating},
    {DType::kFloat8E4m3fn, "float8_e4m3fn", 1, DTypeClass::kFloating},
    {DType::kFloat8E4m3fnuz, "float8_e4m3fnuz", 1, DTypeClass::kFloating},
    {DType::kFloat8E5m2, "float8_e5m2", 1, DTypeClass::kFloating},
    {DType::kFloat8E5m2fnuz, "float8_e5m2fnuz", 1, DTypeClass::kFloating},
    {DType::kFloat8E8m0fnu, "float8_e8m0fnu", 1, DTypeClass::kFloating},
    {DType::kBfloat16, "bfloat16", 2, DTypeClass::kFloating},
    {DType::kFloat16, "float16", 2, DTypeClass::kFloating},
    {DType::kFloat32, "float32", 4, DTypeClass::kFloating},
    {DType::kFloat64, "float64", 8, DTypeClass::kFloating},
    {DType::kComplex64, "complex64", 8, DTypeClass::kComplex},
    {DType::kComplex128, "complex128", 16, DTypeClass::kComplex},
});

constexpr bool RowsFollowTheEnum() {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (static_cast<size_t>(kDTypes[i].dtype) != i) return false;
  }
  return kDTypes.back().dtype == DType::kComplex128;
}
static_assert(RowsFollowTheEnum());

const DTypeRow& RowOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view NameOf(DType dtype) { return RowOf(dtype).name; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (const DTypeRow& row : kDTypes) {
    if (row.name == name) return row.dtype;
  }
  return std::nullopt;
}

size_t ItemSize(DType dtype) { return RowOf(dtype).item_size; }

DTypeClass ClassOf(DType dtype) { return RowOf(dtype).kind; }

}  // namespace shardkeep
