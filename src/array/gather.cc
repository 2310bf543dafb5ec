#include "array/gather.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/crc32c.h"
#include "base/error.h"

namespace shardkeep {
namespace {

// Null unless the chunk is one run of a source.
const std::byte* RunOf(const ZarrArray& zarr, int64_t index,
                       const std::vector<ConstView>& sources) {
  const Box cell = zarr.grid().Cell(index);
  for (const ConstView& source : sources) {
    if (const std::byte* run = ContiguousRun(source, cell, ItemSize(zarr.dtype))) return run;
  }
  return nullptr;
}

}  // namespace

void GatherChunk(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                 MutableBytes out) {
  const size_t item_size = ItemSize(zarr.dtype);
  const Box cell = zarr.grid().Cell(index);
  const Box wanted = Intersect(cell, Box::Whole(zarr.shape)).value();
  if (wanted != cell) std::memset(out.data(), 0, out.size());
  const View to = DenseView(cell, out.data(), item_size);
  int64_t left = Volume(wanted.shape);
  for (auto source = sources.begin(); left > 0 && source != sources.end(); ++source) {
    if (const std::optional<Box> region = Intersect(wanted, source->box)) {
      CopyRegion(*region, *source, to, item_size);
      left -= Volume(region->shape);
    }
  }
  SK_CHECK(left == 0);
}

// A chunk that is one run of a source is copied in pieces that the fastest cache can hold.
uint32_t GatherWithCrc(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                       MutableBytes out) {
  // A common size of the first-level cache, so a piece is still there when its checksum is taken.
  constexpr size_t kPieceBytes = 32 * kKiB;
  const std::byte* run = RunOf(zarr, index, sources);
  if (run == nullptr) {
    GatherChunk(zarr, index, sources, out);
    return Crc32c(out);
  }
  uint32_t crc = 0;
  for (size_t at = 0; at < out.size(); at += kPieceBytes) {
    const MutableBytes piece = out.subspan(at, std::min(kPieceBytes, out.size() - at));
    std::memcpy(piece.data(), run + at, piece.size());
    crc = Crc32c(piece, crc);
  }
  return crc;
}

Bytes ViewChunk(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                Buffer& scratch) {
  if (const std::byte* run = RunOf(zarr, index, sources)) return {run, zarr.chunk_bytes()};
  const MutableBytes out = scratch.Reserve(zarr.chunk_bytes());
  GatherChunk(zarr, index, sources, out);
  return out;
}

}  // namespace shardkeep
