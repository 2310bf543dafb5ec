// Limits on the sizes in an OCDBT store. The reader makes one Allowance for a store and passes it
// to each decoder, so that damaged files cannot exhaust memory.

#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bytes.h"
#include "base/error.h"

namespace shardkeep::ocdbt {

// The format's own limits.
inline constexpr uint64_t kMaxNameBytes = 65535;  // Of a key or a path.
inline constexpr uint64_t kMaxNodeEntries = uint64_t{1} << 20;
inline constexpr uint64_t kMaxInlineBytes = kMiB;

// Of one manifest or node, stored or decoded. Orbax splits its nodes at 100 MB.
inline constexpr uint64_t kMaxObjectBytes = 256 * kMiB;

// Bounds the memory that decoding takes. Compression and shared prefixes let a few crafted bytes
// stand for gigabytes, so what may be spent follows what is really stored.
class Allowance {
 public:
  void Earn(uint64_t stored_bytes) { earned_ += kExpansion * stored_bytes; }

  // Call it before allocating. Too much is kCorrupt.
  void Spend(uint64_t bytes) {
    const uint64_t limit = std::min(earned_, kCeiling);
    if (bytes > limit - spent_) {
      Fail(ErrorCode::kCorrupt, "the index expands to more than its limit of {} bytes", limit);
    }
    spent_ += bytes;
  }

 private:
  // Each stored byte earns kExpansion bytes of memory, up to kCeiling in all. Both are bounds
  // against crafted input, and no part of the format.
  static constexpr uint64_t kExpansion = 1024;
  static constexpr uint64_t kCeiling = 16 * kGiB;

  uint64_t earned_ = kMaxObjectBytes;
  uint64_t spent_ = 0;
};

}  // namespace shardkeep::ocdbt
