#include "array/codec.h"

#include <blosc.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "array/decompressor.h"
#include "array/elements.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

Codec FastBlosc() {
  // A block and its shuffled copy stay in the second-level cache.
  return {.kind = Codec::Kind::kBlosc,
          .level = 5,
          .compressor = "lz4",
          .shuffle = Codec::Shuffle::kBit,
          .block_bytes = 256 * kKiB};
}

// Weights shrink by entropy coding of their exponent bytes, which a longer search for matches does
// not improve. Each byte position fills one zstd block, and so gets a code table of its own.
Codec SmallBlosc(DType dtype) {
  const size_t item_size = ItemSize(dtype);
  return {.kind = Codec::Kind::kBlosc,
          .level = 1,
          .compressor = "zstd",
          .shuffle = item_size > 1 ? Codec::Shuffle::kByte : Codec::Shuffle::kNone,
          .block_bytes = static_cast<uint32_t>(ZSTD_BLOCKSIZE_MAX * item_size)};
}

size_t CompressZstd(const Codec& codec, Bytes raw, MutableBytes out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  const size_t size =
      ZSTD_compressCCtx(context.get(), out.data(), out.size(), raw.data(), raw.size(), codec.level);
  // With room for the worst case, only an allocation can fail.
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();
  return size;
}

size_t CompressBlosc(const Codec& codec, size_t item_size, Bytes raw, MutableBytes out) {
  static_assert(static_cast<int>(Codec::Shuffle::kByte) == BLOSC_SHUFFLE &&
                static_cast<int>(Codec::Shuffle::kBit) == BLOSC_BITSHUFFLE);
  SK_CHECK(raw.size() <= BLOSC_MAX_BUFFERSIZE);
  LetBloscReuseScratch();
  const int size =
      blosc_compress_ctx(codec.level, static_cast<int>(codec.shuffle), item_size, raw.size(),
                         raw.data(), out.data(), raw.size() + BLOSC_MAX_OVERHEAD,
                         codec.compressor.c_str(), codec.block_bytes, /*numinternalthreads=*/1);
  if (size <= 0) {
    Fail(ErrorCode::kInvalid,
         "the installed Blosc library cannot compress with {} (error {}); use compression \"zstd\"",
         codec.compressor, size);
  }
  return size;
}

}  // namespace

Compression CompressionNamed(std::string_view name) {
  if (name == "fast") return Compression::kFast;
  if (name == "small") return Compression::kSmall;
  if (name == "zstd") return Compression::kZstd;
  Fail(ErrorCode::kInvalid, R"(there is no compression "{}"; choose "fast", "small" or "zstd")",
       Printable(name));
}

Codecs CodecsFor(Compression compression, DType dtype) {
  Codecs codecs;
  switch (compression) {
    case Compression::kNone:
      break;
    case Compression::kFast:
      codecs.push_back(FastBlosc());
      break;
    case Compression::kSmall:
      codecs.push_back(SmallBlosc(dtype));
      break;
    case Compression::kZstd:
      codecs.push_back({.kind = Codec::Kind::kZstd, .level = 1});
      break;
  }
  codecs.push_back({.kind = Codec::Kind::kCrc32c});
  return codecs;
}

size_t MaxEncodedBytes(const Codecs& codecs, size_t raw_bytes) {
  size_t size = raw_bytes;
  for (const Codec& codec : codecs) {
    SK_CHECK(codec.kind != Codec::Kind::kGzip);
    if (codec.kind == Codec::Kind::kCrc32c) size += kCrcBytes;
    if (codec.kind == Codec::Kind::kZstd) size = ZSTD_compressBound(size);
    if (codec.kind == Codec::Kind::kBlosc) size += BLOSC_MAX_OVERHEAD;
  }
  return size;
}

// Blosc keeps three of its blocks, of a mebibyte at most. zstd's tables at level 1 come on top.
size_t EncoderScratchBytes(size_t raw_bytes) {
  return 3 * std::min<size_t>(raw_bytes, kMiB) + std::min<size_t>(5 * raw_bytes, 640 * kKiB);
}

size_t EncodeChunk(const Codecs& codecs, size_t item_size, Bytes raw, MutableBytes out) {
  SK_CHECK(!codecs.empty() && codecs.size() <= 2 && codecs.back().kind == Codec::Kind::kCrc32c);
  SK_CHECK(out.size() >= MaxEncodedBytes(codecs, raw.size()));
  const Codec& first = codecs.front();
  size_t size = raw.size();
  if (first.kind == Codec::Kind::kZstd) {
    size = CompressZstd(first, raw, out);
  } else if (first.kind == Codec::Kind::kBlosc) {
    size = CompressBlosc(first, item_size, raw, out);
  } else if (size > 0) {
    std::memcpy(out.data(), raw.data(), size);
  }
  StoreElement<uint32_t>(out.data() + size, 0, Crc32c(out.first(size)));
  return size + kCrcBytes;
}

}  // namespace shardkeep
