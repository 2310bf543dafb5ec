// Assembles the elements of one chunk from the memory that holds an array, which may be strided or
// in several pieces. A save does this before it encodes or hashes the chunk.

#pragma once

#include <cstdint>
#include <vector>

#include "array/view.h"
#include "array/zarr.h"
#include "base/buffer.h"

namespace shardkeep {

// Each of these takes the chunk `index` of an array from `sources`, which cover it.

// Copies it into `out`, with zeros where it overhangs.
void GatherChunk(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                 MutableBytes out);

// The same, and returns the CRC-32C of `out`.
uint32_t GatherWithCrc(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                       MutableBytes out);

// Its bytes: where they are if it is one run of a source, or else gathered into `scratch`.
Bytes ViewChunk(const ZarrArray& zarr, int64_t index, const std::vector<ConstView>& sources,
                Buffer& scratch);

}  // namespace shardkeep
