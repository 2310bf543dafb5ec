// Describes how the bytes of a chunk are compressed and checksummed, and encodes them. A save calls
// CodecsFor for each array and EncodeChunk for its chunks; chunk_decoder.h is the inverse.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "array/dtype.h"
#include "base/bytes.h"

namespace shardkeep {

// One bytes-to-bytes step of a chunk's encoding. Decoding needs only `kind`.
struct Codec {
  enum class Kind : uint8_t { kCrc32c, kZstd, kGzip, kBlosc };
  enum class Shuffle : uint8_t { kNone, kByte, kBit };

  Kind kind = Kind::kCrc32c;
  int level = 0;
  // Blosc only.
  std::string compressor;
  Shuffle shuffle = Shuffle::kNone;
  uint32_t block_bytes = 0;

  bool operator==(const Codec&) const = default;
};

// In the order of encoding.
using Codecs = std::vector<Codec>;

inline constexpr size_t kCrcBytes = 4;

enum class Compression : uint8_t { kNone, kFast, kSmall, kZstd };

// "fast", "small" or "zstd". Anything else is kInvalid, and the message lists these.
Compression CompressionNamed(std::string_view name);

// What we write: the compressor, if any, tuned for `dtype`, and then always CRC-32C.
Codecs CodecsFor(Compression compression, DType dtype);

size_t MaxEncodedBytes(const Codecs& codecs, size_t raw_bytes);

// The most memory that a compressor takes for itself, on each thread, to encode so many bytes.
size_t EncoderScratchBytes(size_t raw_bytes);

// Encodes with a result of CodecsFor into `out`, which has MaxEncodedBytes and does not overlap
// `raw`. Returns the encoded size. Thread-safe.
size_t EncodeChunk(const Codecs& codecs, size_t item_size, Bytes raw, MutableBytes out);

}  // namespace shardkeep
