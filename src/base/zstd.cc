#include "base/zstd.h"

#include <zstd.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "base/error.h"

namespace shardkeep {

ZstdCompressor::ZstdCompressor() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, 1);
}

void ZstdCompressor::Compress(std::string_view raw, bool ends) {
  raw_bytes_ += raw.size();
  ZSTD_inBuffer input{raw.data(), raw.size(), 0};
  for (size_t unflushed = ends ? 1 : 0; input.pos < input.size || (ends && unflushed > 0);) {
    const size_t filled = frame_.size();
    frame_.resize(filled + std::min(ZSTD_compressBound(raw.size()), ZSTD_CStreamOutSize()));
    ZSTD_outBuffer output{frame_.data(), frame_.size(), filled};
    unflushed =
        ZSTD_compressStream2(context_.get(), &output, &input, ends ? ZSTD_e_end : ZSTD_e_continue);
    SK_CHECK(ZSTD_isError(unflushed) == 0);
    frame_.resize(output.pos);
  }
}

std::string ZstdCompressor::Finish(std::string_view raw) {
  Compress(raw, /*ends=*/true);
  return std::move(frame_);
}

std::string ZstdDecompress(std::string_view stored, uint64_t max_bytes) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string out;
  ZSTD_inBuffer input{stored.data(), stored.size(), 0};
  size_t filled = 0;
  for (;;) {
    if (filled == out.size()) {
      out.resize(std::min<uint64_t>(max_bytes + 1, std::max(2 * filled, 4 * stored.size() + 64)));
    }
    ZSTD_outBuffer output{out.data(), out.size(), filled};
    const size_t left = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(left) != 0) Fail(ErrorCode::kCorrupt, "zstd: {}", ZSTD_getErrorName(left));
    filled = output.pos;
    if (filled > max_bytes) {
      Fail(ErrorCode::kCorrupt, "it decodes to more than the limit of {} bytes", max_bytes);
    }
    if (input.pos < input.size) continue;
    if (left == 0) break;
    if (filled < out.size()) Fail(ErrorCode::kCorrupt, "its zstd stream is cut short");
  }
  out.resize(filled);
  return out;
}

}  // namespace shardkeep
