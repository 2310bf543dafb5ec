// The input is Zarr metadata, a zero byte and a stored chunk.

#include <algorithm>

#include "array/chunk_decoder.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "harness.h"

namespace shardkeep::fuzz {
namespace {

class Input final : public ChunkInput {
 public:
  explicit Input(std::string_view stored) : stored_(stored) {}
  uint64_t size() const override { return stored_.size(); }
  Bytes Get(uint64_t offset, uint64_t size) override {
    SK_CHECK(size <= stored_.size() && offset <= stored_.size() - size);
    return AsBytes(stored_.substr(offset, size));
  }

 private:
  std::string_view stored_;
};

class Output final : public ChunkOutput {
 public:
  explicit Output(DType dtype) : item_size_(ItemSize(dtype)) {}
  bool Wants(const Box& /*slab*/) override { return true; }
  std::byte* Place(const Box& /*slab*/) override { return nullptr; }
  void Deliver(const Box& slab, Bytes elements) override {
    SK_CHECK(elements.size() == Volume(slab.shape) * item_size_);
  }

 private:
  size_t item_size_;
};

void Decode(const ZarrArray& array, std::string_view stored) {
  static ChunkDecoder decoder;
  Input input(stored);
  Output output(array.dtype);
  Tolerate([&] { decoder.Decode(array, array.grid().Cell(0), input, output); });
}

}  // namespace

void TestInput(std::string_view input) {
  const size_t end = input.find('\0');
  const ZarrArray array = ParseZarrMetadata(input.substr(0, end));
  const std::string_view stored = input.substr(end + 1);
  ParseChunkKey(array, array.grid(), stored.substr(0, 32));
  if (array.grid().size() == 0 || array.chunk_bytes() > 2 * ChunkDecoder::kWholeChunkBytes) return;
  Decode(array, stored);

  // Once more with a correct checksum: that of the index of inner chunks, or of the whole.
  if (stored.size() < kCrcBytes) return;
  std::string_view checked = stored.substr(0, stored.size() - kCrcBytes);
  ByteWriter fixed;
  fixed.Raw(checked);
  if (array.inner) {
    const uint64_t index_bytes = 16 * Grid(array.chunk_shape, array.inner->shape).size();
    checked.remove_prefix(checked.size() - std::min<uint64_t>(checked.size(), index_bytes));
  }
  fixed.U32(Crc32c(checked));
  Decode(array, fixed.view());
}

}  // namespace shardkeep::fuzz
