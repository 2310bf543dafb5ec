#include "array/cast.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

#include "support/errors.h"

namespace shardkeep {
namespace {

using enum DType;

uint64_t CastBits(DType from, uint64_t bits, DType to) {
  uint64_t out = 0;
  Cast(from, reinterpret_cast<const std::byte*>(&bits), to, reinterpret_cast<std::byte*>(&out), 1);
  return out;
}

uint64_t Encode(double value, DType to) {
  return CastBits(kFloat64, std::bit_cast<uint64_t>(value), to);
}

double Decode(DType from, uint64_t bits) {
  return std::bit_cast<double>(CastBits(from, bits, kFloat64));
}

struct FloatCodes {
  DType dtype;
  uint64_t three, nan, infinity, minus_zero;
};

// As ml_dtypes gives them.
constexpr auto kFloatCodes = std::to_array<FloatCodes>({
    {kFloat4E2m1fn, 0x5, 0x8, 0x7, 0x8},
    {kFloat6E2m3fn, 0x14, 0x20, 0x1f, 0x20},
    {kFloat6E3m2fn, 0x12, 0x20, 0x1f, 0x20},
    {kFloat8E3m4, 0x48, 0x78, 0x70, 0x80},
    {kFloat8E4m3, 0x44, 0x7c, 0x78, 0x80},
    {kFloat8E4m3b11fnuz, 0x64, 0x80, 0x80, 0},
    {kFloat8E4m3fn, 0x44, 0x7f, 0x7f, 0x80},
    {kFloat8E4m3fnuz, 0x4c, 0x80, 0x80, 0},
    {kFloat8E5m2, 0x42, 0x7e, 0x7c, 0x80},
    {kFloat8E5m2fnuz, 0x46, 0x80, 0x80, 0},
    {kFloat8E8m0fnu, 0x81, 0xff, 0xff, 0xff},
    {kBfloat16, 0x4040, 0x7fc0, 0x7f80, 0x8000},
    {kFloat16, 0x4200, 0x7e00, 0x7c00, 0x8000},
});

TEST(Cast, SpecialValuesMatchMlDtypes) {
  for (const FloatCodes& codes : kFloatCodes) {
    for (const DType from : {kFloat16, kBfloat16, kFloat32, kFloat64}) {
      SCOPED_TRACE(std::string(NameOf(from)) + " to " + std::string(NameOf(codes.dtype)));
      const auto cast = [&](double x) { return CastBits(from, Encode(x, from), codes.dtype); };
      EXPECT_EQ(cast(3), codes.three);
      EXPECT_EQ(cast(NAN), codes.nan);
      EXPECT_EQ(cast(1e300), codes.infinity);
      EXPECT_EQ(cast(-0.0), codes.minus_zero);
    }
  }
}

TEST(Cast, EveryMidpointRoundsOnceAndToEven) {
  for (const FloatCodes& codes : kFloatCodes) {
    const DType dtype = codes.dtype;
    if (dtype == kFloat8E8m0fnu) continue;  // It has no mantissa to be even.
    for (uint64_t code = 0; code + 1 < codes.infinity; ++code) {
      const double middle = (Decode(dtype, code) + Decode(dtype, code + 1)) / 2;
      for (const DType from : {kFloat32, kFloat64}) {
        const uint64_t bits = Encode(middle, from);
        ASSERT_TRUE(CastBits(from, bits - 1, dtype) == code &&
                    CastBits(from, bits, dtype) == code + code % 2 &&
                    CastBits(from, bits + 1, dtype) == code + 1)
            << NameOf(from) << " " << middle << " to " << NameOf(dtype);
      }
    }
  }
}

TEST(Cast, NanPayloadsMatchNumpy) {
  EXPECT_EQ(CastBits(kFloat32, 0x7f800001, kFloat16), 0x7c01);
  EXPECT_EQ(CastBits(kFloat32, 0x7fa12345, kFloat16), 0x7d09);
  EXPECT_EQ(CastBits(kFloat32, 0x7f800001, kBfloat16), 0x7fc0);
  EXPECT_EQ(CastBits(kBfloat16, 0xff81, kFloat16), 0xfe00);
}

TEST(Cast, IntegersKeepTheirValueOrFail) {
  EXPECT_EQ(CastBits(kInt4, 0x0f, kInt64), UINT64_MAX);
  EXPECT_EQ(CastBits(kInt16, 0xfff8, kInt4), 0x08);
  EXPECT_EQ(CastBits(kUint64, INT64_MAX, kInt64), INT64_MAX);
  EXPECT_ERROR(CastBits(kInt32, 8, kInt4), kMismatch, "8 does not fit in int4");
  EXPECT_ERROR(CastBits(kInt8, 0xff, kUint64), kMismatch, "-1 does not fit");
  EXPECT_ERROR(CastBits(kUint64, UINT64_MAX, kInt64), kMismatch, "18446744073709551615");
}

TEST(Cast, StaysWithinAClassExceptForStatistics) {
  EXPECT_TRUE(CanCast(kComplex64, kComplex128));
  EXPECT_FALSE(CanCast(kInt32, kFloat64));
  EXPECT_FALSE(CanCast(kBool, kUint8));
  EXPECT_EQ(Decode(kInt2, 0x02), -2);
  EXPECT_EQ(Decode(kBool, 1), 1);
}

}  // namespace
}  // namespace shardkeep
