#include "base/hash128_avx2.h"

#define XXH_INLINE_ALL
// The input comes from memory, and the processor's own prefetcher stops at the end of each page.
#define XXH_PREFETCH_DIST 2048
#include <xxhash.h>

namespace shardkeep {

void HashWithAvx2(const void* data, size_t size, uint64_t& low, uint64_t& high) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  low = hash.low64;
  high = hash.high64;
}

}  // namespace shardkeep
