#include "base/zstd.h"

#include <zstd.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/error.h"

namespace shardkeep {

std::string ZstdCompress(std::string_view raw) {
  std::string out(ZSTD_compressBound(raw.size()), '\0');
  const size_t size = ZSTD_compress(out.data(), out.size(), raw.data(), raw.size(), 1);
  SK_CHECK(ZSTD_isError(size) == 0);
  out.resize(size);
  return out;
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
