// Wrappers around zstd, zlib and Blosc, through which ChunkDecoder decompresses chunks.

#pragma once

#include <cstddef>
#include <memory>

#include "array/codec.h"
#include "base/bytes.h"

namespace shardkeep {

// Undoes one kind of compression, keeping its working memory from one stream to the next.
// Damage is kCorrupt.
class Decompressor {
 public:
  // For zstd or gzip, which covers zlib.
  static std::unique_ptr<Decompressor> For(Codec::Kind kind);

  virtual ~Decompressor() = default;

  // Begins a stream, whatever became of the last one.
  virtual void Start() = 0;

  // Drops what it consumes from `in` and what it fills from `out`. True if the stream may end here.
  virtual bool Step(Bytes& in, MutableBytes& out) = 0;

  // A whole stream, which must fill `out` exactly.
  virtual void DecompressAll(Bytes in, MutableBytes out) = 0;
};

// DecompressAll for Blosc, which has no streams.
void DecompressBlosc(Bytes in, MutableBytes out);

[[noreturn]] void FailDecodesShort();
[[noreturn]] void FailDecodesLong();

// Call on the same thread just before Blosc compresses or decompresses.
//
// Each such call takes megabytes of scratch space from `posix_memalign`. Before release 2.38, glibc
// cuts slivers off both ends and parks them in the thread's cache, so the freed space is too short
// for the next call, and each thread comes to hold about ten of them. With that cache full, the
// slivers rejoin their neighbours.
void LetBloscReuseScratch();

}  // namespace shardkeep
