// A content hash. An incremental save compares the hash of each chunk with the one that the
// previous step noted, to find the chunks that it need not write again.

#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace shardkeep {

struct Hash128 {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Hash128&) const = default;
};

// XXH3-128, at the speed of memory. It tells contents apart, but is not cryptographic.
Hash128 HashOf(Bytes bytes);

}  // namespace shardkeep
