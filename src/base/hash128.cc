#include "base/hash128.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hash128_avx2.h"

namespace shardkeep {

Hash128 HashOf(Bytes bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    Hash128 hash;
    HashWithAvx2(bytes.data(), bytes.size(), hash.low, hash.high);
    return hash;
  }
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace shardkeep
