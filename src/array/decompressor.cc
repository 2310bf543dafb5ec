#include "array/decompressor.h"

#include <blosc.h>
#include <zstd.h>
#include <zstd_errors.h>

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <cstddef>
#include <new>

#include "base/error.h"

namespace shardkeep {
namespace {

class ZstdDecompressor final : public Decompressor {
 public:
  ZstdDecompressor() {
    if (!context_) throw std::bad_alloc();
  }

  void Start() override { ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only); }

  bool Step(Bytes& in, MutableBytes& out) override {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t left = Checked(ZSTD_decompressStream(context_.get(), &output, &input));
    in = in.subspan(input.pos);
    out = out.subspan(output.pos);
    return left == 0;
  }

  void DecompressAll(Bytes in, MutableBytes out) override {
    const size_t size =
        Checked(ZSTD_decompressDCtx(context_.get(), out.data(), out.size(), in.data(), in.size()));
    if (size != out.size()) FailDecodesShort();
  }

 private:
  static size_t Checked(size_t result) {
    if (ZSTD_isError(result) == 0) return result;
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    Fail(ErrorCode::kCorrupt, "its zstd stream is damaged ({})", ZSTD_getErrorName(result));
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

class GzipDecompressor final : public Decompressor {
 public:
  GzipDecompressor() {
    // Added to the window size, this makes zlib accept both a zlib and a gzip header.
    constexpr int kEitherHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }
  GzipDecompressor(const GzipDecompressor&) = delete;
  GzipDecompressor& operator=(const GzipDecompressor&) = delete;

  void Start() override { inflateReset(&stream_); }

  bool Step(Bytes& in, MutableBytes& out) override {
    SK_CHECK(in.size() <= UINT32_MAX && out.size() <= UINT32_MAX);
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = in.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    in = in.last(stream_.avail_in);
    out = out.last(stream_.avail_out);
    if (status == Z_OK || status == Z_BUF_ERROR) return false;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_STREAM_END) {
      Fail(ErrorCode::kCorrupt, "its gzip stream is damaged ({})",
           stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    Start();  // Another member may follow.
    return true;
  }

  void DecompressAll(Bytes in, MutableBytes out) override {
    Start();
    do {
      if (Step(in, out)) continue;
      if (in.empty()) FailDecodesShort();
      FailDecodesLong();
    } while (!in.empty());
    if (!out.empty()) FailDecodesShort();
  }

 private:
  z_stream stream_{};
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::For(Codec::Kind kind) {
  if (kind == Codec::Kind::kZstd) return std::make_unique<ZstdDecompressor>();
  SK_CHECK(kind == Codec::Kind::kGzip);
  return std::make_unique<GzipDecompressor>();
}

void DecompressBlosc(Bytes in, MutableBytes out) {
  size_t promised = 0;
  if (blosc_cbuffer_validate(in.data(), in.size(), &promised) != 0) {
    Fail(ErrorCode::kCorrupt, "its Blosc header is damaged");
  }
  if (promised < out.size()) FailDecodesShort();
  if (promised > out.size()) FailDecodesLong();
  LetBloscReuseScratch();
  const int size =
      blosc_decompress_ctx(in.data(), out.data(), out.size(), /*numinternalthreads=*/1);
  if (size < 0 || static_cast<size_t>(size) != out.size()) {
    Fail(ErrorCode::kCorrupt, "its Blosc data is damaged (error {})", size);
  }
}

void FailDecodesShort() {
  Fail(ErrorCode::kCorrupt, "it is cut short, or decodes to fewer bytes than its shape needs");
}

void FailDecodesLong() {
  Fail(ErrorCode::kCorrupt, "it decodes to more bytes than its shape needs");
}

void LetBloscReuseScratch() {
  // glibc's thread cache keeps 7 pieces of each size, and its sizes go up from 24 bytes by 16.
  constexpr size_t kCachedPerSize = 7;
  constexpr size_t kSizeStep = 16;
  constexpr size_t kLongestSliver = 104;
  for (size_t size = 24; size <= kLongestSliver; size += kSizeStep) {
    std::array<void* volatile, kCachedPerSize> pieces{};  // Volatile, so that the calls are made.
    for (auto& piece : pieces) piece = operator new(size);
    for (void* piece : pieces) operator delete(piece);
  }
}

}  // namespace shardkeep
