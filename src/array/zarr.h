// Zarr is the format of stored arrays: an array is cut into equal boxes, called chunks, each of
// which is encoded by itself, and a JSON document describes them. ZarrArray is that description. It
// is parsed when an Orbax checkpoint is opened, and written so that Orbax can read ours.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "array/box.h"
#include "array/codec.h"
#include "array/dtype.h"

namespace shardkeep {

// Zarr v3's `sharding_indexed`: a stored chunk holds separately encoded inner chunks and an index.
struct InnerChunks {
  Dims shape;  // Divides the chunk shape.
  bool index_has_crc = true;
  bool index_at_start = false;

  bool operator==(const InnerChunks&) const = default;
};

// How an array is cut into chunks and how each is encoded. Elements are little-endian, in C order,
// and a chunk at the edge is stored at full size.
struct ZarrArray {
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims chunk_shape;
  Codecs codecs;  // Of each inner chunk, if there are any.
  std::optional<InnerChunks> inner;
  // One element, which absent chunks are filled with. Nothing for Zarr v2's null.
  std::optional<std::string> fill;
  int version = 3;
  char separator = '/';  // Between the indices in a chunk's key.
  bool keys_start_with_c = true;

  Grid grid() const { return {shape, chunk_shape}; }
  uint64_t bytes() const { return Volume(shape) * ItemSize(dtype); }
  uint64_t chunk_bytes() const { return Volume(chunk_shape) * ItemSize(dtype); }
  bool operator==(const ZarrArray&) const = default;
};

// The same chunks as Zarr v2 describes them: without the checksum at the end of each, if any.
ZarrArray AsZarr2(ZarrArray array);

// The key of the metadata, below the array's prefix: ".zarray" or "zarr.json".
std::string_view MetadataKey(int version);

// Parses either version's metadata. Anything malformed, beyond CheckShape (the chunk shape too) or
// not supported, such as another byte order or codec, is kCorrupt and is named.
ZarrArray ParseZarrMetadata(std::string_view json);

// The inverse, for either version. An absent v3 fill value is written as zero.
std::string ZarrMetadata(const ZarrArray& array);

// The key of the chunk at a position of the grid, below the array's prefix: "c/3/0" or "3.0".
std::string ChunkKey(const ZarrArray& array, const Dims& position);

// The inverse, as an index of `grid`, which is the array's. Nothing if `key` names no chunk of it.
std::optional<int64_t> ParseChunkKey(const ZarrArray& array, const Grid& grid,
                                     std::string_view key);

}  // namespace shardkeep
