// Byte spans, size units, and the writer and reader of integers and strings on which the binary
// formats are built: the record, OCDBT, and the messages between processes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace shardkeep {

// Array data is passed as spans; small metadata lives in strings.
using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

inline Bytes AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline MutableBytes AsMutableBytes(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}
inline std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return RoundDown(value + unit - 1, unit);
}

// Appends little-endian integers, LEB128 varints and strings.
class ByteWriter {
 public:
  ByteWriter() = default;
  // For output that is too large to hold: about every MiB it goes to `drain`, and view() is the
  // rest.
  explicit ByteWriter(std::function<void(std::string_view)> drain) : drain_(std::move(drain)) {}

  void U8(uint8_t value) { out_.push_back(static_cast<char>(value)); }
  void U32(uint32_t value);
  void U64(uint64_t value);
  void Varint(uint64_t value);
  void SignedVarint(int64_t value);
  void Raw(std::string_view bytes);
  // A varint length and then the bytes.
  void String(std::string_view bytes);

  std::string_view view() const { return out_; }
  std::string Take() { return std::move(out_); }
  // What a ByteReader will spend on the strings so far.
  uint64_t cost_of_strings() const { return cost_of_strings_; }

 private:
  std::string out_;
  uint64_t cost_of_strings_ = 0;
  std::function<void(std::string_view)> drain_;
};

// Reads what ByteWriter wrote, from bytes that may be damaged. Running out of input is kCorrupt.
class ByteReader {
 public:
  explicit ByteReader(std::string_view input) : input_(input) {}

  uint8_t U8();
  uint32_t U32();
  uint64_t U64();
  uint64_t Varint();
  int64_t SignedVarint();
  std::string_view Raw(uint64_t size);
  // Spends from the Budget, if one is open, for the copies that the caller will make.
  std::string_view String();

  // A varint that is at most `limit`.
  uint64_t Bounded(uint64_t limit);
  // The number of records that follow. Each takes a byte or more, so it is safe to allocate for.
  size_t Count();

  size_t remaining() const { return input_.size(); }
  void ExpectEnd() const;

 private:
  std::string_view input_;
};

}  // namespace shardkeep
