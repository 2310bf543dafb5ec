#include "base/bytes.h"

#include <bit>
#include <cstring>

#include "base/budget.h"
#include "base/error.h"

namespace shardkeep {
namespace {

static_assert(std::endian::native == std::endian::little,
              "arrays are stored as they are in memory");

// A stored string is copied into its leaf, and from there into a report or into Python.
constexpr uint64_t kCopiesOfAString = 3;

template <typename T>
T LoadFixed(std::string_view bytes) {
  T value = 0;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

void ByteWriter::U32(uint32_t value) { Raw(AsText(std::as_bytes(std::span(&value, 1)))); }
void ByteWriter::U64(uint64_t value) { Raw(AsText(std::as_bytes(std::span(&value, 1)))); }

void ByteWriter::Varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) U8(static_cast<uint8_t>(value | 0x80));
  U8(static_cast<uint8_t>(value));
}

void ByteWriter::SignedVarint(int64_t value) {
  Varint((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
}

void ByteWriter::Raw(std::string_view bytes) {
  if (drain_ && out_.size() + bytes.size() > kMiB) {
    drain_(out_);
    drain_(bytes);
    out_.clear();
  } else {
    out_.append(bytes);
  }
}

void ByteWriter::String(std::string_view bytes) {
  Varint(bytes.size());
  Raw(bytes);
  cost_of_strings_ += kCopiesOfAString * bytes.size();
}

uint8_t ByteReader::U8() { return LoadFixed<uint8_t>(Raw(1)); }
uint32_t ByteReader::U32() { return LoadFixed<uint32_t>(Raw(4)); }
uint64_t ByteReader::U64() { return LoadFixed<uint64_t>(Raw(8)); }

uint64_t ByteReader::Varint() {
  if (!input_.empty() && static_cast<uint8_t>(input_[0]) < 0x80) {
    const auto small = static_cast<uint8_t>(input_[0]);
    input_.remove_prefix(1);
    return small;
  }
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = U8();
    if (shift == 63 && byte > 1) break;
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  Fail(ErrorCode::kCorrupt, "a number has more than 64 bits");
}

int64_t ByteReader::SignedVarint() {
  const uint64_t value = Varint();
  return static_cast<int64_t>((value >> 1) ^ (0 - (value & 1)));
}

std::string_view ByteReader::Raw(uint64_t size) {
  if (size > input_.size()) {
    Fail(ErrorCode::kCorrupt, "it ends early: {} more bytes are needed and {} are left", size,
         input_.size());
  }
  const std::string_view bytes = input_.substr(0, size);
  input_.remove_prefix(size);
  return bytes;
}

std::string_view ByteReader::String() {
  const std::string_view bytes = Raw(Varint());
  Budget::Spend(kCopiesOfAString * bytes.size());
  return bytes;
}

uint64_t ByteReader::Bounded(uint64_t limit) {
  const uint64_t value = Varint();
  if (value > limit)
    Fail(ErrorCode::kCorrupt, "a field holds {}, above its limit {}", value, limit);
  return value;
}

size_t ByteReader::Count() { return Bounded(remaining()); }

void ByteReader::ExpectEnd() const {
  if (!input_.empty()) Fail(ErrorCode::kCorrupt, "{} stray bytes follow its end", input_.size());
}

}  // namespace shardkeep
