#include "base/zstd.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "base/budget.h"
#include "base/error.h"

namespace shardkeep {
namespace {

size_t Decoded(size_t result) {
  if (ZSTD_isError(result) == 0) return result;
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  Fail(ErrorCode::kCorrupt, "zstd: {}", ZSTD_getErrorName(result));
}

}  // namespace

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

// Padding has the first of the sixteen numbers that mark a skippable frame.
constexpr uint32_t kAttachmentMagic = ZSTD_MAGIC_SKIPPABLE_START + 1;

void ZstdAttach(std::string& stored, std::string_view text) {
  SK_CHECK(text.size() <= UINT32_MAX);
  ByteWriter header;
  header.U32(kAttachmentMagic);
  header.U32(static_cast<uint32_t>(text.size()));
  stored.append(header.view()).append(text);
}

std::string ZstdAttachment(std::string_view stored) {
  ByteReader in(stored.substr(Decoded(ZSTD_findFrameCompressedSize(stored.data(), stored.size()))));
  if (in.remaining() == 0 || in.U32() != kAttachmentMagic) return "";
  return std::string(in.Raw(in.U32()));
}

void ZstdPad(std::string& stored, uint64_t size) {
  if (stored.size() >= size) return;
  const uint64_t zeros = size - stored.size();
  SK_CHECK(zeros <= UINT32_MAX);
  ByteWriter header;
  header.U32(ZSTD_MAGIC_SKIPPABLE_START);
  header.U32(static_cast<uint32_t>(zeros));
  stored.append(header.view()).append(zeros, '\0');
}

// The first pass reuses one buffer, and so learns the size at no cost in memory. Most inputs fit
// that buffer, and need no second.
std::string ZstdDecompress(std::string_view stored, uint64_t max_bytes) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string out(std::min(4 * stored.size() + 4 * kKiB, 256 * kMiB), '\0');
  ZSTD_inBuffer input{stored.data(), stored.size(), 0};
  ZSTD_outBuffer output{out.data(), out.size(), 0};
  uint64_t size = 0;
  for (;;) {
    if (output.pos == output.size) output.pos = 0;
    const size_t before = output.pos;
    const size_t left = Decoded(ZSTD_decompressStream(context.get(), &output, &input));
    size += output.pos - before;
    if (size > max_bytes) {
      Fail(ErrorCode::kCorrupt, "it decodes to more than the limit of {} bytes", max_bytes);
    }
    Budget::Spend(output.pos - before);
    if (input.pos < input.size) continue;
    if (left == 0) break;
    if (output.pos < output.size) Fail(ErrorCode::kCorrupt, "its zstd stream is cut short");
  }
  const bool is_whole = size == output.pos;
  if (!is_whole) out = std::string();
  out.resize(size);
  if (!is_whole) {
    Decoded(ZSTD_decompressDCtx(context.get(), out.data(), size, stored.data(), stored.size()));
  }
  return out;
}

}  // namespace shardkeep
