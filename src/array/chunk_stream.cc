#include "array/chunk_stream.h"

#include <algorithm>
#include <vector>

#include "array/elements.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace shardkeep {
namespace {

// Bounds the compressed bytes that are in memory at once while a chunk is streamed.
constexpr uint64_t kCompressedPieceBytes = 2 * kMiB;

}  // namespace

void CheckCrcTail(uint32_t crc, Bytes tail) {
  for (; !tail.empty(); tail = tail.subspan(kCrcBytes)) {
    const auto stored = LoadElement<uint32_t>(tail.data());
    if (stored != crc) {
      Fail(ErrorCode::kCorrupt, "its checksum is {:08x}, but its bytes give {:08x}", stored, crc);
    }
    if (tail.size() > kCrcBytes) crc = Crc32c(tail.first(kCrcBytes), crc);
  }
}

StoredStream::StoredStream(ChunkInput& input, uint64_t offset, uint64_t size, size_t crc_bytes)
    : input_(input), offset_(offset), remaining_(size - crc_bytes), crc_bytes_(crc_bytes) {
  SK_CHECK(size >= crc_bytes);
}

Bytes StoredStream::Next(uint64_t size) {
  CheckInterrupt();
  const Bytes piece = input_.Get(offset_, std::min(size, remaining_));
  offset_ += piece.size();
  remaining_ -= piece.size();
  if (crc_bytes_ > 0) crc_ = Crc32c(piece, crc_);
  return piece;
}

void StoredStream::Skip(uint64_t size) {
  SK_CHECK(size <= remaining_);
  if (crc_bytes_ > 0) {
    Next(size);
  } else {
    offset_ += size;
    remaining_ -= size;
  }
}

void StoredStream::Finish() {
  SK_CHECK(remaining_ == 0);
  if (crc_bytes_ > 0) CheckCrcTail(crc_, input_.Get(offset_, crc_bytes_));
}

DecompressedStream::DecompressedStream(StoredStream& stored, Decompressor& decompressor,
                                       size_t crc_bytes)
    : stored_(stored), decompressor_(decompressor), crc_bytes_(crc_bytes) {
  decompressor_.Start();
}

size_t DecompressedStream::Pump(MutableBytes out) {
  while (!out.empty()) {
    if (pending_.empty() && stored_.remaining() > 0) pending_ = stored_.Next(kCompressedPieceBytes);
    if (pending_.empty() && may_end_) break;
    const size_t before = pending_.size() + out.size();
    may_end_ = decompressor_.Step(pending_, out);
    if (!may_end_ && pending_.size() + out.size() == before) FailDecodesShort();
  }
  return out.size();
}

void DecompressedStream::Read(MutableBytes out) {
  if (Pump(out) > 0) FailDecodesShort();
  if (crc_bytes_ > 0) crc_ = Crc32c(out, crc_);
}

void DecompressedStream::Finish() {
  // One byte more than there should be, so that the decompressor runs to the end of its input.
  std::vector<std::byte> tail(crc_bytes_ + 1);
  const size_t unfilled = Pump(tail);
  if (unfilled == 0) FailDecodesLong();
  if (unfilled > 1) FailDecodesShort();
  stored_.Finish();
  CheckCrcTail(crc_, Bytes(tail).first(crc_bytes_));
}

}  // namespace shardkeep
