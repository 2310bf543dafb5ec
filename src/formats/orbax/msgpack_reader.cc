#include "formats/orbax/msgpack_reader.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace shardkeep::orbax {
namespace {

using Type = Token::Type;

// How much is read ahead. It is small, since what follows a token is often array data to be
// skipped.
constexpr uint64_t kWindowBytes = 16 * kKiB;

}  // namespace

void MsgpackReader::Require(uint64_t size) const {
  if (size > remaining()) Fail(ErrorCode::kCorrupt, "it is cut short after {} bytes", size_);
}

std::string_view MsgpackReader::Take(uint64_t size) {
  Require(size);
  if (position_ + size > window_start_ + window_.size()) {
    window_start_ = position_;
    window_.resize(std::min(std::max(size, kWindowBytes), remaining()));
    file_.ReadInto(position_, AsMutableBytes(window_));
  }
  position_ += size;
  return std::string_view(window_).substr(position_ - size - window_start_, size);
}

void MsgpackReader::Skip(uint64_t size) {
  Require(size);
  position_ += size;
}

uint64_t MsgpackReader::BigEndian(unsigned bytes) {
  uint64_t value = 0;
  for (const char byte : Take(bytes)) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

Token MsgpackReader::Extension(uint64_t size) {
  return {Type::kExtension, size, static_cast<int64_t>(BigEndian(1))};
}

Token MsgpackReader::Next() {
  const uint64_t head = BigEndian(1);
  // Most kinds come in a run of heads, each of which doubles the width of the field that follows.
  const auto field = [&](uint64_t first_head, unsigned first_bytes) {
    return BigEndian(first_bytes << (head - first_head));
  };
  if (head <= 0x7f || head >= 0xe0) {
    return {.type = Type::kInteger, .integer = static_cast<int8_t>(head)};
  }
  if (head <= 0x8f) return {Type::kMap, head - 0x80};
  if (head <= 0x9f) return {Type::kArray, head - 0x90};
  if (head <= 0xbf) return {Type::kString, head - 0xa0};
  if (head == 0xc0) return {};
  if (head == 0xc1) Fail(ErrorCode::kCorrupt, "byte {} is not msgpack", position_ - 1);
  if (head <= 0xc3) return {.type = Type::kBool, .integer = head == 0xc3 ? 1 : 0};
  if (head <= 0xc6) return {Type::kBinary, field(0xc4, 1)};
  if (head <= 0xc9) return Extension(field(0xc7, 1));
  if (head == 0xca) {
    return {.type = Type::kFloat,
            .real = std::bit_cast<float>(static_cast<uint32_t>(BigEndian(4)))};
  }
  if (head == 0xcb) return {.type = Type::kFloat, .real = std::bit_cast<double>(BigEndian(8))};
  if (head <= 0xcf) {
    const auto value = static_cast<int64_t>(field(0xcc, 1));
    return {.type = value < 0 ? Type::kLargeInteger : Type::kInteger, .integer = value};
  }
  if (head <= 0xd3) {
    const uint64_t unused_bits = 64 - (8U << (head - 0xd0));
    return {.type = Type::kInteger,
            .integer = static_cast<int64_t>(field(0xd0, 1) << unused_bits) >> unused_bits};
  }
  if (head <= 0xd8) return Extension(uint64_t{1} << (head - 0xd4));
  if (head <= 0xdb) return {Type::kString, field(0xd9, 1)};
  if (head <= 0xdd) return {Type::kArray, field(0xdc, 2)};
  return {Type::kMap, field(0xde, 2)};
}

Token MsgpackReader::Next(Type type) {
  const uint64_t start = position_;
  const Token token = Next();
  if (token.type != type) {
    Fail(ErrorCode::kCorrupt, "the value at byte {} is not of the type that belongs there", start);
  }
  return token;
}

bool StartsMsgpackTree(std::string_view start) {
  // Images and pickles start with the head of a map too, so the byte after the head has a say.
  const auto byte_is = [&](size_t at, uint8_t low, uint8_t high) {
    return at < start.size() && static_cast<uint8_t>(start[at]) >= low &&
           static_cast<uint8_t>(start[at]) <= high;
  };
  const auto is_key = [&](size_t at) {
    return byte_is(at, 0xa0, 0xbf) || byte_is(at, 0xd9, 0xda) || byte_is(at, 0x00, 0x1f);
  };
  const auto is_extension = [&](size_t at) { return byte_is(at, 1, 4); };
  if (start.empty() || start.substr(1).starts_with("NUMPY")) return false;
  switch (const auto head = static_cast<uint8_t>(start[0])) {
    case 0x80:
      return start.size() == 1;
    case 0xc7:
      return is_extension(2);
    case 0xc8:
      return is_extension(3);
    case 0xc9:
      return is_extension(5);
    case 0xdc:
    case 0xdd:
      return true;
    case 0xde:
      return is_key(3);
    case 0xdf:
      return is_key(5);
    default:
      if (head >= 0xd4 && head <= 0xd8) return is_extension(1);
      return (head >= 0x81 && head <= 0x8f && is_key(1)) || (head >= 0x90 && head <= 0x9f);
  }
}

}  // namespace shardkeep::orbax
