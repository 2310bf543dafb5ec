#include "array/chunk_decoder.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "array/cast.h"
#include "array/chunk_stream.h"
#include "array/decompressor.h"
#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// Bounds the decoded bytes that are in memory at once while a chunk is streamed.
constexpr uint64_t kSlabBytes = 2 * kMiB;
// Blosc needs a whole chunk in memory, both stored and decoded.
constexpr uint64_t kMaxBloscBytes = 512 * kMiB;

// A list of codecs, as the CRCs on either side of its one compressor.
struct CodecChain {
  size_t inner_crc_bytes = 0;
  std::optional<Codec::Kind> compressor;
  size_t outer_crc_bytes = 0;
};

CodecChain ChainOf(const Codecs& codecs) {
  CodecChain chain;
  for (const Codec& codec : codecs) {
    if (codec.kind == Codec::Kind::kCrc32c) {
      chain.outer_crc_bytes += kCrcBytes;
    } else if (chain.compressor) {
      Fail(ErrorCode::kCorrupt, "it is compressed twice, which is not supported");
    } else {
      chain = {.inner_crc_bytes = chain.outer_crc_bytes, .compressor = codec.kind};
    }
  }
  return chain;
}

// Checks the CRCs at the end of `bytes`, and returns what they cover.
Bytes WithoutCrcs(Bytes bytes, size_t crc_bytes) {
  const Bytes covered = bytes.first(bytes.size() - crc_bytes);
  if (crc_bytes > 0) CheckCrcTail(Crc32c(covered), bytes.last(crc_bytes));
  return covered;
}

Box MovedBy(Box box, const Dims& offset) {
  for (size_t axis = 0; axis < offset.size(); ++axis) box.origin[axis] += offset[axis];
  return box;
}

// Visits `box` in C order, in slabs of at most kSlabBytes.
template <typename Visit>
void ForEachSlab(const Box& box, size_t item_size, const Visit& visit) {
  const Grid slabs(box.shape, SlabShape(box.shape, static_cast<int64_t>(kSlabBytes / item_size)));
  for (int64_t index = 0; index < slabs.size(); ++index) {
    CheckInterrupt();
    const Box slab = MovedBy(slabs.ClippedCell(index), box.origin);
    visit(slab, Volume(slab.shape) * item_size);
  }
}

void FillWith(std::string_view element, MutableBytes out) {
  if (element.find_first_not_of('\0') == std::string_view::npos) {
    std::memset(out.data(), 0, out.size());
    return;
  }
  std::memcpy(out.data(), element.data(), element.size());
  for (size_t filled = element.size(); filled < out.size(); filled *= 2) {
    std::memcpy(out.data() + filled, out.data(), std::min(filled, out.size() - filled));
  }
}

struct StoredRange {
  uint64_t offset;
  uint64_t size;

  bool absent() const { return offset == UINT64_MAX && size == UINT64_MAX; }
};

// The index of a chunk's inner chunks. It is checked first, and then read a batch at a time.
class InnerIndex {
 public:
  InnerIndex(const InnerChunks& inner, uint64_t count, ChunkInput& input)
      : input_(input), count_(count) {
    const size_t crc_bytes = inner.index_has_crc ? kCrcBytes : 0;
    const uint64_t size = count * sizeof(StoredRange) + crc_bytes;
    if (size > input.size()) {
      Fail(ErrorCode::kCorrupt, "it has {} bytes, but the index of its inner chunks alone takes {}",
           input.size(), size);
    }
    offset_ = inner.index_at_start ? 0 : input.size() - size;
    try {
      if (count <= kBatch) {
        Keep(WithoutCrcs(input.Get(offset_, size), crc_bytes));
      } else if (crc_bytes > 0) {
        StoredStream stream(input, offset_, size, crc_bytes);
        while (stream.remaining() > 0) stream.Next(kSlabBytes);
        stream.Finish();
      }
    } catch (const Error& error) {
      throw Explained(error, "in the index of its inner chunks, ");
    }
  }

  // Calls must come in ascending order.
  StoredRange RangeOf(uint64_t index) {
    if (index >= first_ + batch_.size()) {
      first_ = index;
      Keep(input_.Get(offset_ + index * sizeof(StoredRange),
                      std::min(kBatch, count_ - index) * sizeof(StoredRange)));
    }
    const StoredRange range = batch_[index - first_];
    const uint64_t size = input_.size();
    if (!range.absent() && (range.offset > size || range.size > size - range.offset)) {
      Fail(ErrorCode::kCorrupt, "it has {} bytes, but its index puts {} of them at offset {}", size,
           range.size, range.offset);
    }
    return range;
  }

 private:
  static constexpr uint64_t kBatch = kMiB / sizeof(StoredRange);

  void Keep(Bytes entries) {
    batch_.resize(entries.size() / sizeof(StoredRange));
    std::memcpy(batch_.data(), entries.data(), entries.size());
  }

  ChunkInput& input_;
  uint64_t count_;
  uint64_t offset_ = 0;
  uint64_t first_ = 0;
  std::vector<StoredRange> batch_;
};

// What outlives one call.
struct DecoderMemory {
  Buffer scratch;
  std::unique_ptr<Decompressor> zstd;
  std::unique_ptr<Decompressor> gzip;

  Decompressor& DecompressorFor(Codec::Kind kind) {
    std::unique_ptr<Decompressor>& kept = kind == Codec::Kind::kZstd ? zstd : gzip;
    if (!kept) kept = Decompressor::For(kind);
    return *kept;
  }
};

// Sends the chunks of one array, or their inner chunks, to one output.
class SlabWriter {
 public:
  SlabWriter(const ZarrArray& array, DecoderMemory& memory, ChunkOutput& output)
      : array_(array),
        chain_(ChainOf(array.codecs)),
        item_size_(ItemSize(array.dtype)),
        memory_(memory),
        output_(output) {}

  void Decode(const Box& box, ChunkInput& input, StoredRange range) {
    const uint64_t size = Volume(box.shape) * item_size_;
    CheckStoredSize(range.size, size);
    if (std::max(size, range.size) <= ChunkDecoder::kWholeChunkBytes) {
      DecodeWhole(box, size, input.Get(range.offset, range.size));
    } else if (chain_.compressor == Codec::Kind::kBlosc) {
      DecodeWhole(box, size, input.Get(range.offset, range.size));
      memory_.scratch = Buffer();
    } else {
      StoredStream stored(input, range.offset, range.size, chain_.outer_crc_bytes);
      chain_.compressor ? StreamCompressed(box, stored) : StreamRaw(box, stored);
    }
  }

  void Fill(const Box& box) {
    const std::optional<Box> inside = Intersect(box, Box::Whole(array_.shape));
    if (!inside) return;
    SK_CHECK(!array_.fill || array_.fill->size() == item_size_);
    ForEachSlab(*inside, item_size_, [&](const Box& slab, size_t size) {
      if (!output_.Wants(slab)) return;
      const MutableBytes home = HomeOf(output_.Place(slab), size);
      FillWith(array_.fill.value_or(""), home);
      Deliver(slab, home);
    });
  }

 private:
  void CheckStoredSize(uint64_t stored, uint64_t decoded) const {
    if (!chain_.compressor && stored != decoded + chain_.outer_crc_bytes) {
      Fail(ErrorCode::kCorrupt, "it has {} bytes, but its shape needs {}", stored,
           decoded + chain_.outer_crc_bytes);
    }
    if (stored <= chain_.outer_crc_bytes) FailDecodesShort();
    if (chain_.compressor == Codec::Kind::kBlosc && std::max(stored, decoded) > kMaxBloscBytes) {
      Fail(ErrorCode::kCorrupt, "it is a Blosc chunk of {}, above the limit of {}",
           HumanBytes(std::max(stored, decoded)), HumanBytes(kMaxBloscBytes));
    }
  }

  MutableBytes HomeOf(std::byte* place, size_t size) {
    return place != nullptr ? MutableBytes(place, size) : memory_.scratch.Reserve(size);
  }

  void Deliver(const Box& slab, MutableBytes elements) {
    ClearUnusedBits(array_.dtype, elements);
    output_.Deliver(slab, elements);
  }

  // For elements that were not decoded into their place.
  void DeliverFrom(const Box& slab, Bytes elements) {
    std::byte* place = output_.Place(slab);
    if (place == nullptr && !HasUnusedBits(array_.dtype)) return output_.Deliver(slab, elements);
    const MutableBytes home = HomeOf(place, elements.size());
    if (home.data() != elements.data()) std::memcpy(home.data(), elements.data(), elements.size());
    Deliver(slab, home);
  }

  void DecodeWhole(const Box& box, size_t size, Bytes stored) {
    const Bytes payload = WithoutCrcs(stored, chain_.outer_crc_bytes);
    if (!chain_.compressor) return DeliverFrom(box, payload);
    const size_t crc_bytes = chain_.inner_crc_bytes;
    const MutableBytes out =
        HomeOf(crc_bytes == 0 ? output_.Place(box) : nullptr, size + crc_bytes);
    if (chain_.compressor == Codec::Kind::kBlosc) {
      DecompressBlosc(payload, out);
    } else {
      memory_.DecompressorFor(*chain_.compressor).DecompressAll(payload, out);
    }
    crc_bytes == 0 ? Deliver(box, out) : DeliverFrom(box, WithoutCrcs(out, crc_bytes));
  }

  void StreamRaw(const Box& box, StoredStream& stored) {
    ForEachSlab(box, item_size_, [&](const Box& slab, size_t size) {
      output_.Wants(slab) ? DeliverFrom(slab, stored.Next(size)) : stored.Skip(size);
    });
    stored.Finish();
  }

  void StreamCompressed(const Box& box, StoredStream& stored) {
    DecompressedStream stream(stored, memory_.DecompressorFor(*chain_.compressor),
                              chain_.inner_crc_bytes);
    ForEachSlab(box, item_size_, [&](const Box& slab, size_t size) {
      const bool wanted = output_.Wants(slab);
      const MutableBytes home = HomeOf(wanted ? output_.Place(slab) : nullptr, size);
      stream.Read(home);
      if (wanted) Deliver(slab, home);
    });
    stream.Finish();
  }

  const ZarrArray& array_;
  const CodecChain chain_;
  const size_t item_size_;
  DecoderMemory& memory_;
  ChunkOutput& output_;
};

}  // namespace

struct ChunkDecoder::State {
  DecoderMemory memory;
};

ChunkDecoder::ChunkDecoder() : state_(std::make_unique<State>()) {}
ChunkDecoder::~ChunkDecoder() = default;

void ChunkDecoder::Decode(const ZarrArray& array, const Box& chunk, ChunkInput& input,
                          ChunkOutput& output) {
  SlabWriter writer(array, state_->memory, output);
  if (!array.inner) {
    if (output.Wants(chunk)) writer.Decode(chunk, input, {0, input.size()});
    return;
  }
  const Grid cells(chunk.shape, array.inner->shape);
  InnerIndex index(*array.inner, cells.size(), input);
  for (int64_t cell = 0; cell < cells.size(); ++cell) {
    CheckInterrupt();
    const Box box = MovedBy(cells.Cell(cell), chunk.origin);
    if (!output.Wants(box)) continue;
    const StoredRange range = index.RangeOf(cell);
    range.absent() ? writer.Fill(box) : writer.Decode(box, input, range);
  }
}

void ChunkDecoder::Fill(const ZarrArray& array, const Box& chunk, ChunkOutput& output) {
  SlabWriter(array, state_->memory, output).Fill(chunk);
}

void CheckChunkCrc(Bytes raw, Bytes stored_crc) {
  SK_CHECK(stored_crc.size() == kCrcBytes);
  CheckCrcTail(Crc32c(raw), stored_crc);
}

}  // namespace shardkeep
