// The streams with which ChunkDecoder reads a chunk that is too large to decode in one pass. They
// compute checksums as the bytes go by, and compare them in Finish.

#pragma once

#include <cstddef>
#include <cstdint>

#include "array/chunk_decoder.h"
#include "array/decompressor.h"
#include "base/bytes.h"

namespace shardkeep {

// Checks `tail`, the CRCs that follow bytes whose CRC-32C is `crc`. Each covers all before it.
void CheckCrcTail(uint32_t crc, Bytes tail);

// A range of stored bytes, read once from front to back, that ends in `crc_bytes` of CRCs.
class StoredStream {
 public:
  StoredStream(ChunkInput& input, uint64_t offset, uint64_t size, size_t crc_bytes);

  // The bytes before the CRCs that have not been read.
  uint64_t remaining() const { return remaining_; }

  // At most `size` bytes, valid until the next call.
  Bytes Next(uint64_t size);

  // Reads them only if a CRC covers them.
  void Skip(uint64_t size);

  // Checks the CRCs, once nothing remains.
  void Finish();

 private:
  ChunkInput& input_;
  uint64_t offset_;
  uint64_t remaining_;
  size_t crc_bytes_;
  uint32_t crc_ = 0;
};

// What a StoredStream decompresses to, which ends in `crc_bytes` of CRCs of its own.
class DecompressedStream {
 public:
  DecompressedStream(StoredStream& stored, Decompressor& decompressor, size_t crc_bytes);

  // Fills `out`.
  void Read(MutableBytes out);

  // Checks that the stream ends here, and the CRCs inside and outside it.
  void Finish();

 private:
  // Decompresses until `out` is full or the stream is over. Returns the size that is left unfilled.
  size_t Pump(MutableBytes out);

  StoredStream& stored_;
  Decompressor& decompressor_;
  Bytes pending_;
  bool may_end_ = false;
  size_t crc_bytes_;
  uint32_t crc_ = 0;
};

}  // namespace shardkeep
