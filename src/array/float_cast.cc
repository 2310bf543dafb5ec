// Every floating type but float64 widens exactly to float32, so a cast is a widening and then a
// narrowing, and rounds once. Rounding is to the nearest value, and to the even one at a tie.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "array/cast.h"
#include "array/elements.h"
#include "base/error.h"

namespace shardkeep {
namespace {

// How a format spends its extreme codes.
enum class Specials : uint8_t {
  kIeee,          // The top exponent holds infinity and NaNs.
  kTopIsNan,      // "fn": no infinity, and the top code of each sign is NaN.
  kMinusZeroNan,  // "fnuz": no infinity, and the code of -0 is NaN.
  kNone,          // Every code is a number, so overflow saturates.
  kPowersOfTwo,   // "fnu": no sign, zero or subnormals, and the top code is NaN.
};

struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t top_code() const { return sign_bit() - 1; }
  uint32_t infinity() const { return top_code() >> mantissa_bits << mantissa_bits; }
  int min_exponent() const { return specials == Specials::kPowersOfTwo ? -bias : 1 - bias; }
};

constexpr FloatFormat kBfloat16Format{8, 7, 127, Specials::kIeee};
constexpr FloatFormat kFloat16Format{5, 10, 15, Specials::kIeee};

// In the order of DType.
constexpr auto kByteFormats = std::to_array<FloatFormat>({
    {2, 1, 1, Specials::kNone},           // float4_e2m1fn
    {2, 3, 1, Specials::kNone},           // float6_e2m3fn
    {3, 2, 3, Specials::kNone},           // float6_e3m2fn
    {3, 4, 3, Specials::kIeee},           // float8_e3m4
    {4, 3, 7, Specials::kIeee},           // float8_e4m3
    {4, 3, 11, Specials::kMinusZeroNan},  // float8_e4m3b11fnuz
    {4, 3, 7, Specials::kTopIsNan},       // float8_e4m3fn
    {4, 3, 8, Specials::kMinusZeroNan},   // float8_e4m3fnuz
    {5, 2, 15, Specials::kIeee},          // float8_e5m2
    {5, 2, 16, Specials::kMinusZeroNan},  // float8_e5m2fnuz
    {8, 0, 127, Specials::kPowersOfTwo},  // float8_e8m0fnu
});

size_t ByteFormatIndex(DType dtype) {
  const size_t index = static_cast<size_t>(dtype) - static_cast<size_t>(DType::kFloat4E2m1fn);
  SK_CHECK(index < kByteFormats.size());
  return index;
}

float DecodeMagnitude(const FloatFormat& format, uint32_t magnitude) {
  const uint32_t one = 1U << format.mantissa_bits;
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits) - format.bias;
  const bool subnormal = exponent < format.min_exponent();
  return std::ldexp(static_cast<float>(magnitude % one + (subnormal ? 0 : one)),
                    std::max(exponent, format.min_exponent()) - format.mantissa_bits);
}

float DecodeFloat(const FloatFormat& format, uint32_t code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const uint32_t magnitude = code & format.top_code();
  float value = DecodeMagnitude(format, magnitude);
  switch (format.specials) {
    case Specials::kIeee:
      if (magnitude == format.infinity()) value = std::numeric_limits<float>::infinity();
      if (magnitude > format.infinity()) value = kNan;
      break;
    case Specials::kTopIsNan:
    case Specials::kPowersOfTwo:
      if (magnitude == format.top_code()) value = kNan;
      break;
    case Specials::kMinusZeroNan:
      if (code == format.sign_bit()) value = kNan;
      break;
    case Specials::kNone:
      break;
  }
  // ml_dtypes takes any of the unused high bits for a sign.
  return code == magnitude ? value : -value;
}

using ByteTable = std::array<float, 256>;

// Made as the library loads. A first use would take a lock, which a fork could copy while held.
const auto kByteTables = [] {
  std::array<ByteTable, kByteFormats.size()> all{};
  for (size_t i = 0; i < all.size(); ++i) {
    for (uint32_t code = 0; code < 256; ++code) all[i][code] = DecodeFloat(kByteFormats[i], code);
  }
  return all;
}();

const ByteTable& ValuesOf(DType dtype) { return kByteTables[ByteFormatIndex(dtype)]; }

// The code of the nearest magnitude, as if the exponent had no upper limit.
inline int64_t RoundMagnitude(const FloatFormat& format, double value) {
  constexpr uint64_t kOne = uint64_t{1} << 52;
  const auto bits = std::bit_cast<uint64_t>(value);
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  const int kept_exponent = std::max(exponent, format.min_exponent());
  const int shift = std::min(52 - format.mantissa_bits + kept_exponent - exponent, 63);
  const uint64_t significand = bits % kOne + kOne;
  const uint64_t below_half = (uint64_t{1} << (shift - 1)) - 1;
  const auto steps =
      static_cast<int64_t>((significand + below_half + (significand >> shift & 1)) >> shift);
  return (int64_t{kept_exponent + format.bias - 1} << format.mantissa_bits) + steps;
}

inline uint32_t EncodeFloat(const FloatFormat& format, double value) {
  const int64_t magnitude = RoundMagnitude(format, value);
  const uint32_t sign = std::signbit(value) ? format.sign_bit() : 0;
  const auto at_most = [&](uint32_t limit) {
    return static_cast<uint32_t>(std::clamp<int64_t>(magnitude, 0, limit));
  };
  switch (format.specials) {
    case Specials::kIeee:
      if (std::isnan(value)) return sign | format.infinity() | 1U << (format.mantissa_bits - 1);
      return sign | at_most(format.infinity());
    case Specials::kMinusZeroNan:
      if (magnitude > format.top_code()) return format.sign_bit();
      return magnitude == 0 ? 0 : sign | at_most(format.top_code());
    case Specials::kPowersOfTwo:
      return value > 0 ? at_most(format.top_code()) : format.top_code();
    case Specials::kNone:
      // With no code for NaN, ml_dtypes gives the zero of the other sign.
      if (std::isnan(value)) return sign ^ format.sign_bit();
      break;
    case Specials::kTopIsNan:
      break;
  }
  return sign | at_most(format.top_code());
}

// The 16-bit types and float32, as bits and without branches.

// IEEE 754's infinity in float32 and in float16, and the difference between their exponent biases,
// shifted to the exponent field of a float32.
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kHalfInfinityBits = 0x7c00;
constexpr uint32_t kHalfRebias = (127 - 15) << 23;

inline uint32_t Select(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

// Signed, because SSE2 has no unsigned comparison.
inline bool Above(uint32_t a, uint32_t b) {
  return static_cast<int32_t>(a) > static_cast<int32_t>(b);
}

inline uint16_t NarrowToBfloat16(uint32_t bits) {
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  const uint32_t nan = (bits & 0x80000000) | 0x7fc00000;
  return Select(Above(bits & 0x7fffffff, kInfinityBits), nan, rounded) >> 16;
}

// NumPy keeps the top of a NaN's payload, and only makes sure that it stays a NaN.
inline uint32_t HalfNan(uint32_t payload) {
  return kHalfInfinityBits | payload | static_cast<uint32_t>(payload == 0);
}

inline uint16_t NarrowToHalf(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fffffff;
  // The last place of 0.5f is that of a subnormal half, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = (magnitude - kHalfRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t half = Select(Above(magnitude, std::bit_cast<uint32_t>(0x1p-14F)), normal, subnormal);
  half = Select(Above(half, kHalfInfinityBits), kHalfInfinityBits, half);
  half = Select(Above(magnitude, kInfinityBits), HalfNan(magnitude >> 13 & 0x3ff), half);
  return half | (bits >> 16 & 0x8000);
}

inline uint32_t WidenHalf(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  uint32_t bits = Select(Above(magnitude, 0x3ff), (magnitude << 13) + kHalfRebias, subnormal);
  bits |= Select(Above(magnitude, kHalfInfinityBits - 1), kInfinityBits, 0);
  return bits | (half & 0x8000) << 16;
}

// float16 and float64 convert directly, since the processor would alter a NaN on its way.

uint16_t DoubleToHalf(double value) {
  if (!std::isnan(value)) return EncodeFloat(kFloat16Format, value);
  const auto bits = std::bit_cast<uint64_t>(value);
  return (bits >> 48 & 0x8000) | HalfNan(bits >> 42 & 0x3ff);
}

uint64_t HalfToDoubleBits(uint64_t half) {
  const auto value = std::bit_cast<float>(WidenHalf(half));
  if (!std::isnan(value)) return std::bit_cast<uint64_t>(static_cast<double>(value));
  return (half & 0x8000) << 48 | uint64_t{0x7ff} << 52 | (half & 0x3ff) << 42;
}

template <typename From>
void NarrowToByte(const std::byte* in, DType to, std::byte* out, size_t count) {
  const FloatFormat format = kByteFormats[ByteFormatIndex(to)];
  MapElements<From, uint8_t>(in, out, count, [=](From x) { return EncodeFloat(format, x); });
}

void FromFloat32(const std::byte* in, DType to, std::byte* out, size_t count) {
  if (to == DType::kBfloat16) {
    MapElements<uint32_t, uint16_t>(in, out, count, [](uint32_t x) { return NarrowToBfloat16(x); });
  } else if (to == DType::kFloat16) {
    MapElements<uint32_t, uint16_t>(in, out, count, [](uint32_t x) { return NarrowToHalf(x); });
  } else if (to == DType::kFloat64) {
    MapElements<float, double>(in, out, count, [](float x) { return static_cast<double>(x); });
  } else {
    NarrowToByte<float>(in, to, out, count);
  }
}

void FromFloat64(const std::byte* in, DType to, std::byte* out, size_t count) {
  if (to == DType::kBfloat16) {
    MapElements<double, uint16_t>(in, out, count,
                                  [](double x) { return EncodeFloat(kBfloat16Format, x); });
  } else if (to == DType::kFloat16) {
    MapElements<double, uint16_t>(in, out, count, DoubleToHalf);
  } else if (to == DType::kFloat32) {
    MapElements<double, float>(in, out, count, [](double x) { return static_cast<float>(x); });
  } else {
    NarrowToByte<double>(in, to, out, count);
  }
}

void ToFloat32(DType from, const std::byte* in, std::byte* out, size_t count) {
  if (from == DType::kBfloat16) {
    MapElements<uint16_t, uint32_t>(in, out, count, [](uint32_t x) { return x << 16; });
  } else if (from == DType::kFloat16) {
    MapElements<uint16_t, uint32_t>(in, out, count, [](uint32_t x) { return WidenHalf(x); });
  } else {
    const ByteTable& values = ValuesOf(from);
    MapElements<uint8_t, float>(in, out, count, [&](uint8_t code) { return values[code]; });
  }
}

}  // namespace

void CastFloats(DType from, const std::byte* in, DType to, std::byte* out, size_t count) {
  if (from == DType::kFloat64) return FromFloat64(in, to, out, count);
  if (from == DType::kFloat32) return FromFloat32(in, to, out, count);
  if (to == DType::kFloat32) return ToFloat32(from, in, out, count);
  if (from == DType::kFloat16 && to == DType::kFloat64) {
    return MapElements<uint16_t, uint64_t>(in, out, count, HalfToDoubleBits);
  }
  if (from == DType::kBfloat16 && to == DType::kFloat16) {
    // Unlike NumPy, ml_dtypes drops a NaN's payload.
    return MapElements<uint16_t, uint16_t>(in, out, count, [](uint32_t x) {
      return NarrowToHalf(uint32_t{NarrowToBfloat16(x << 16)} << 16);
    });
  }
  // Bounds the intermediate float32 values to 4 KiB.
  constexpr size_t kBatch = 1024;
  std::array<std::byte, kBatch * sizeof(float)> wide;
  for (size_t done = 0; done < count; done += kBatch) {
    const size_t batch = std::min(kBatch, count - done);
    ToFloat32(from, in + done * ItemSize(from), wide.data(), batch);
    FromFloat32(wide.data(), to, out + done * ItemSize(to), batch);
  }
}

}  // namespace shardkeep
