// Splits a file in MessagePack, the binary format of Flax's and early Orbax checkpoints, into
// tokens. msgpack_tree.h builds a tree from them.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "store/store.h"

namespace shardkeep::orbax {

// The head of one msgpack value.
struct Token {
  enum class Type : uint8_t {
    kNil,
    kBool,
    kInteger,
    kLargeInteger,  // Above the range of int64.
    kFloat,
    // These are followed by `size` bytes, or by that many values or pairs.
    kString,
    kBinary,
    kExtension,
    kArray,
    kMap,
  };

  Type type = Type::kNil;
  uint64_t size = 0;
  int64_t integer = 0;  // The value of a bool or an integer, or the kind of an extension.
  double real = 0;
};

// Reads msgpack from a file of any size through a small window, so that the bytes of arrays are
// passed over and never fetched. The libraries want the whole value in memory.
// Reading beyond the end is kCorrupt.
class MsgpackReader {
 public:
  MsgpackReader(FileReader& file, uint64_t size) : file_(file), size_(size) {}

  Token Next();
  // The next token, which must be of this type.
  Token Next(Token::Type type);
  // The next `size` bytes, valid until the next call.
  std::string_view Take(uint64_t size);
  void Skip(uint64_t size);

  uint64_t position() const { return position_; }
  uint64_t remaining() const { return size_ - position_; }

 private:
  uint64_t BigEndian(unsigned bytes);
  Token Extension(uint64_t size);
  void Require(uint64_t size) const;

  FileReader& file_;
  const uint64_t size_;
  uint64_t position_ = 0;
  uint64_t window_start_ = 0;
  std::string window_;
};

// Whether a file that starts with these bytes could hold a tree: a map with a string or an integer
// for its first key, an array, or an extension of Flax or Orbax.
bool StartsMsgpackTree(std::string_view start);

}  // namespace shardkeep::orbax
