// The checksum of chunks, records and OCDBT nodes. Writers store it after the bytes that it covers,
// and readers compute it again to detect damage.

#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace shardkeep {

// CRC-32C (Castagnoli) in hardware. To continue a checksum, pass that of the earlier bytes.
uint32_t Crc32c(Bytes bytes, uint32_t so_far = 0);

inline uint32_t Crc32c(std::string_view text) { return Crc32c(AsBytes(text)); }

}  // namespace shardkeep
