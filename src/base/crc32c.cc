#include "base/crc32c.h"

#ifdef __aarch64__
#include <arm_acle.h>
#else
#include <isa-l/crc.h>
#endif

#include <algorithm>
#include <cstring>

namespace shardkeep {

#ifdef __aarch64__

// With the CRC instructions, which ARMv8.1 requires and the servers before it have too.
uint32_t Crc32c(Bytes bytes, uint32_t so_far) {
  uint32_t state = ~so_far;
  const std::byte* at = bytes.data();
  const std::byte* const end = at + bytes.size();
  for (uint64_t word = 0; end - at >= 8; at += 8) {
    std::memcpy(&word, at, 8);
    state = __crc32cd(state, word);
  }
  for (; at < end; ++at) state = __crc32cb(state, static_cast<uint8_t>(*at));
  return ~state;
}

#else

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

#endif

}  // namespace shardkeep
