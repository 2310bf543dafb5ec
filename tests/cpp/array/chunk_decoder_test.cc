#include "array/chunk_decoder.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>

#include "array/view.h"
#include "base/crc32c.h"
#include "base/zstd.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

using Kind = Codec::Kind;

class StringInput : public ChunkInput {
 public:
  explicit StringInput(std::string_view stored) : stored_(stored) {}
  uint64_t size() const override { return stored_.size(); }

  Bytes Get(uint64_t offset, uint64_t size) override {
    // A copy, so that ASan sees a piece that is used for too long or read past its end.
    const Bytes range = AsBytes(stored_).subspan(offset, size);
    piece_ = std::make_unique<std::string>(AsText(range));
    total += size;
    largest = std::max(largest, size);
    return AsBytes(*piece_);
  }

  uint64_t total = 0;
  uint64_t largest = 0;

 private:
  std::string_view stored_;
  std::unique_ptr<std::string> piece_;
};

// One box of an array of single bytes.
class BoxOutput : public ChunkOutput {
 public:
  BoxOutput(const Box& box, bool offers_place)
      : bytes(Volume(box.shape), '?'),
        view_(DenseView(box, AsMutableBytes(bytes).data(), 1)),
        offers_place_(offers_place) {}

  bool Wants(const Box& slab) override { return Intersect(slab, view_.box).has_value(); }

  std::byte* Place(const Box& slab) override {
    return offers_place_ ? ContiguousRun(view_, slab, 1) : nullptr;
  }

  void Deliver(const Box& slab, Bytes elements) override {
    if (elements.data() == Place(slab)) return;
    EXPECT_EQ(Place(slab), nullptr);
    CopyRegion(Intersect(slab, view_.box).value(), DenseView(slab, elements.data(), 1), view_, 1);
  }

  std::string bytes;

 private:
  View view_;
  bool offers_place_;
};

std::string EncodeStep(Kind kind, const std::string& raw) {
  if (kind == Kind::kZstd) return ZstdCompress(raw);
  if (kind == Kind::kCrc32c) {
    ByteWriter crc;
    crc.U32(Crc32c(raw));
    return raw + crc.Take();
  }
  std::string out(2 * raw.size() + 64, '\0');
  uLongf size = out.size();
  if (kind == Kind::kBlosc) {
    const Codecs codecs = CodecsFor(Compression::kFast, DType::kUint8);
    size = EncodeChunk(codecs, 1, AsBytes(raw), AsMutableBytes(out)) - kCrcBytes;
  } else {
    compress2(reinterpret_cast<Bytef*>(out.data()), &size,
              reinterpret_cast<const Bytef*>(raw.data()), raw.size(), 1);
  }
  return out.substr(0, size);
}

std::string EncodeAll(const ZarrArray& array, std::string bytes) {
  for (const Codec& codec : array.codecs) bytes = EncodeStep(codec.kind, bytes);
  return bytes;
}

ZarrArray OneChunk(int64_t rows, int64_t columns, const std::vector<Kind>& chain) {
  ZarrArray array{.dtype = DType::kUint8, .shape = {rows, columns}, .chunk_shape = {rows, columns}};
  for (const Kind kind : chain) array.codecs.push_back({.kind = kind});
  return array;
}

std::string Pattern(size_t size) {
  std::string bytes = "a pattern of odd length";
  while (bytes.size() < size) bytes += std::to_string(bytes.size()) + bytes;
  return bytes.substr(0, size);
}

std::string DecodeAll(const ZarrArray& array, std::string_view stored, bool offers_place = true) {
  // Shared, to show that a failure leaves it usable.
  static ChunkDecoder decoder;
  StringInput input(stored);
  BoxOutput output(Box::Whole(array.shape), offers_place);
  decoder.Decode(array, array.grid().Cell(0), input, output);
  return output.bytes;
}

std::vector<std::vector<Kind>> AllChains() {
  using enum Codec::Kind;
  return {{},      {kCrc32c}, {kZstd},          {kCrc32c, kZstd, kCrc32c, kCrc32c},
          {kGzip}, {kBlosc},  {kGzip, kCrc32c}, {kCrc32c, kBlosc}};
}

TEST(ChunkDecoder, DecodesEveryChainWholeOrStreamedAndChecksItsSize) {
  for (const int64_t rows : {3, 8200}) {
    const std::string raw = Pattern(rows * 1031);
    for (const auto& chain : AllChains()) {
      SCOPED_TRACE(ZarrMetadata(OneChunk(rows, 1031, chain)));
      const ZarrArray array = OneChunk(rows, 1031, chain);
      const std::string stored = EncodeAll(array, raw);
      EXPECT_ERROR(DecodeAll(array, stored.substr(0, stored.size() - 1)), kCorrupt, "");
      EXPECT_ERROR(DecodeAll(array, stored + "x"), kCorrupt, "");
      EXPECT_ERROR(DecodeAll(array, ""), kCorrupt, "");
      EXPECT_ERROR(DecodeAll(OneChunk(rows + 1, 1031, chain), stored), kCorrupt, "");
      EXPECT_ERROR(DecodeAll(OneChunk(rows - 1, 1031, chain), stored), kCorrupt, "");
      EXPECT_TRUE(DecodeAll(array, stored, true) == raw);
      EXPECT_TRUE(DecodeAll(array, stored, false) == raw);
    }
  }
}

TEST(ChunkDecoder, WhatWeWriteRoundTripsAndNoFlippedBitPasses) {
  const std::string raw = Pattern(200);
  for (int compression = 0; compression < 4; ++compression) {
    ZarrArray array = OneChunk(2, 100, {});
    array.codecs = CodecsFor(static_cast<Compression>(compression), array.dtype);
    std::string stored(MaxEncodedBytes(array.codecs, raw.size()), '\0');
    stored.resize(EncodeChunk(array.codecs, 1, AsBytes(raw), AsMutableBytes(stored)));
    EXPECT_EQ(DecodeAll(array, stored), raw);
    for (size_t at = 0; at < stored.size(); ++at) {
      std::string flipped = stored;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
      EXPECT_ERROR(DecodeAll(array, flipped), kCorrupt, "checksum");
    }
  }
}

TEST(ChunkDecoder, SkipsUnwantedSlabsUnlessAChecksumCoversThem) {
  const std::string raw = Pattern(12 * kMiB);
  for (const bool has_crc : {false, true}) {
    const ZarrArray array = OneChunk(12, kMiB, std::vector(has_crc ? 1 : 0, Kind::kCrc32c));
    const std::string stored = EncodeAll(array, raw);
    StringInput input(stored);
    BoxOutput output({{5, 7}, {1, 9}}, true);
    ChunkDecoder().Decode(array, array.grid().Cell(0), input, output);
    EXPECT_EQ(output.bytes, raw.substr(5 * kMiB + 7, 9));
    EXPECT_EQ(input.total, has_crc ? stored.size() : 2 * kMiB);
    EXPECT_LE(input.largest, 2 * kMiB);
  }
}

TEST(ChunkDecoder, ReadsInnerChunksAndFillsAbsentOnes) {
  ZarrArray array = OneChunk(2, 4, {});
  array.inner = {.shape = {2, 2}};
  array.fill = "-";
  const auto index = [](uint64_t offset) {
    ByteWriter entries;
    for (const uint64_t number : {UINT64_MAX, UINT64_MAX, offset, uint64_t{4}}) entries.U64(number);
    return EncodeStep(Kind::kCrc32c, entries.Take());
  };
  EXPECT_EQ(DecodeAll(array, "abcd" + index(0)), "--ab--cd");
  EXPECT_ERROR(DecodeAll(array, "abcd" + index(UINT64_MAX - 1)), kCorrupt, "offset");
  EXPECT_ERROR(DecodeAll(array, index(0) + "abcd"), kCorrupt, "checksum");
  EXPECT_ERROR(DecodeAll(array, "abcd"), kCorrupt, "index");
  array.inner->index_at_start = true;
  EXPECT_EQ(DecodeAll(array, index(36) + "abcd"), "--ab--cd");
}

TEST(ChunkDecoder, FillsOnlyWhatIsInsideTheArray) {
  ZarrArray array = OneChunk(1, 3, {});
  array.chunk_shape = {1 << 24, 1 << 24};
  BoxOutput output(Box::Whole(array.shape), false);
  ChunkDecoder().Fill(array, array.grid().Cell(0), output);
  EXPECT_EQ(output.bytes, std::string(3, '\0'));
}

TEST(ChunkDecoder, ClearsUnusedBits) {
  ZarrArray array = OneChunk(1, 2, {});
  array.dtype = DType::kInt4;
  EXPECT_EQ(DecodeAll(array, "\xff\x07", true), "\x0f\x07");
  EXPECT_EQ(DecodeAll(array, "\xff\x07", false), "\x0f\x07");
}

}  // namespace
}  // namespace shardkeep
