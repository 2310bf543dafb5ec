#include "base/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace shardkeep {

uint32_t Crc32c(Bytes bytes, uint32_t so_far) {
  uint32_t state = ~so_far;
  while (!bytes.empty()) {
    // ISA-L takes an `int` length, and a mutable pointer that it only reads.
    const size_t size = std::min<size_t>(bytes.size(), kGiB);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(size), state);
    bytes = bytes.subspan(size);
  }
  return ~state;
}

}  // namespace shardkeep
