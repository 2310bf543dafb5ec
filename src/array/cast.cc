#include "array/cast.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "array/elements.h"
#include "base/error.h"

namespace shardkeep {
namespace {

struct IntegerFormat {
  int bits;
  bool is_signed;

  uint64_t mask() const { return UINT64_MAX >> (64 - bits); }
  uint64_t max() const { return is_signed ? mask() >> 1 : mask(); }
  int64_t min() const { return is_signed ? static_cast<int64_t>(~max()) : 0; }
};

// DType lists the signed types and then the unsigned, each doubling in width from one bit.
IntegerFormat IntegerFormatOf(DType dtype) {
  const bool is_signed = dtype < DType::kUint1;
  const DType narrowest = is_signed ? DType::kInt1 : DType::kUint1;
  return {1 << (static_cast<int>(dtype) - static_cast<int>(narrowest)), is_signed};
}

// Calls `body` with a zero of the unsigned type that has the size of `dtype`.
template <typename Body>
void WithStorageOf(DType dtype, const Body& body) {
  switch (ItemSize(dtype)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    default:
      return body(uint64_t{});
  }
}

// To int64 if `from` is signed, and otherwise to uint64.
void WidenIntegers(DType from, const std::byte* in, std::byte* wide, size_t count) {
  const IntegerFormat format = IntegerFormatOf(from);
  const uint64_t mask = format.mask();
  const uint64_t sign = mask - format.max();
  WithStorageOf(from, [&]<typename Storage>(Storage) {
    MapElements<Storage, uint64_t>(in, wide, count,
                                   [=](uint64_t x) { return ((x & mask) ^ sign) - sign; });
  });
}

template <typename Wide>
void NarrowIntegers(const std::byte* wide, DType to, std::byte* out, size_t count) {
  if (to == DType::kFloat64) {
    return MapElements<Wide, double>(wide, out, count,
                                     [](Wide x) { return static_cast<double>(x); });
  }
  const IntegerFormat format = IntegerFormatOf(to);
  for (size_t i = 0; i < count; ++i) {
    const auto value = LoadElement<Wide>(wide, i);
    if (std::cmp_less(value, format.min()) || std::cmp_greater(value, format.max())) {
      Fail(ErrorCode::kMismatch, "the value {} does not fit in {}", value, NameOf(to));
    }
  }
  const uint64_t mask = format.mask();
  WithStorageOf(to, [&]<typename Storage>(Storage) {
    MapElements<uint64_t, Storage>(wide, out, count, [=](uint64_t x) { return x & mask; });
  });
}

void CastIntegers(DType from, const std::byte* in, DType to, std::byte* out, size_t count) {
  // Integers are widened to 64 bits a batch at a time, in 4 KiB of stack.
  constexpr size_t kBatch = 512;
  std::array<std::byte, kBatch * sizeof(uint64_t)> wide;
  const auto narrow =
      IntegerFormatOf(from).is_signed ? NarrowIntegers<int64_t> : NarrowIntegers<uint64_t>;
  for (size_t done = 0; done < count; done += kBatch) {
    const size_t batch = std::min(kBatch, count - done);
    WidenIntegers(from, in + done * ItemSize(from), wide.data(), batch);
    narrow(wide.data(), to, out + done * ItemSize(to), batch);
  }
}

}  // namespace

DType PartOf(DType complex) {
  return complex == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

bool CanCast(DType from, DType to) { return ClassOf(from) == ClassOf(to); }

void Cast(DType from, const std::byte* in, DType to, std::byte* out, size_t count) {
  SK_CHECK(CanCast(from, to) || (to == DType::kFloat64 && ClassOf(from) != DTypeClass::kComplex));
  if (count == 0) return;
  if (from == to) {
    std::memcpy(out, in, count * ItemSize(from));
    return;
  }
  switch (ClassOf(from)) {
    case DTypeClass::kBool:
      return MapElements<uint8_t, double>(in, out, count,
                                          [](uint8_t x) { return x != 0 ? 1.0 : 0.0; });
    case DTypeClass::kInteger:
      return CastIntegers(from, in, to, out, count);
    case DTypeClass::kFloating:
      return CastFloats(from, in, to, out, count);
    case DTypeClass::kComplex:
      return CastFloats(PartOf(from), in, PartOf(to), out, 2 * count);
  }
}

bool HasUnusedBits(DType dtype) {
  return ClassOf(dtype) == DTypeClass::kInteger && IntegerFormatOf(dtype).bits < 8;
}

void ClearUnusedBits(DType dtype, MutableBytes elements) {
  if (!HasUnusedBits(dtype)) return;
  const auto mask = static_cast<std::byte>(IntegerFormatOf(dtype).mask());
  for (std::byte& element : elements) element &= mask;
}

}  // namespace shardkeep
