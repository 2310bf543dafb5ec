// Turns the stored bytes of a chunk (see zarr.h) back into elements: it checks checksums and
// decompresses. A load gives each thread a ChunkDecoder, and implements ChunkInput to supply the
// bytes and ChunkOutput to receive the elements.

#pragma once

#include <cstdint>
#include <memory>

#include "array/box.h"
#include "array/zarr.h"
#include "base/bytes.h"

namespace shardkeep {

// The stored bytes of one chunk, in memory or still in a file.
class ChunkInput {
 public:
  virtual ~ChunkInput() = default;

  virtual uint64_t size() const = 0;

  // A range within size(), valid until the next call.
  virtual Bytes Get(uint64_t offset, uint64_t size) = 0;
};

// Receives a chunk as slabs: boxes in the array's coordinates whose elements are dense, in C order.
// A slab may overhang the array.
class ChunkOutput {
 public:
  virtual ~ChunkOutput() = default;

  // False lets the decoder skip the slab where the encoding allows, and it is not delivered.
  virtual bool Wants(const Box& slab) = 0;

  // The final home of the slab's bytes, if it has one that they can be decoded into. Else null.
  virtual std::byte* Place(const Box& slab) = 0;

  // `elements` is at Place(slab) if that was not null, and otherwise valid during this call.
  virtual void Deliver(const Box& slab, Bytes elements) = 0;
};

// Decodes chunks of any size in bounded memory, reusing its scratch space. One per thread.
class ChunkDecoder {
 public:
  // A chunk whose stored and decoded sizes are both within this is decoded in one pass, and is
  // checked before it is delivered. A larger one is streamed, so its checksum fails only after
  // earlier slabs were delivered.
  static constexpr uint64_t kWholeChunkBytes = 8 * kMiB;

  ChunkDecoder();
  ~ChunkDecoder();

  // `chunk` is the cell of the array's grid, with its overhang. Wrong checksums, wrong sizes and
  // damaged streams are kCorrupt. Absent inner chunks get the fill value. Open to interrupts.
  void Decode(const ZarrArray& array, const Box& chunk, ChunkInput& input, ChunkOutput& output);

  // Delivers the fill value (zeros if there is none) for a chunk that is not stored.
  void Fill(const ZarrArray& array, const Box& chunk, ChunkOutput& output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Checks `raw` against the CRC-32C stored after it, with the error that ChunkDecoder gives.
void CheckChunkCrc(Bytes raw, Bytes stored_crc);

}  // namespace shardkeep
