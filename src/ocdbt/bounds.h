// Limits on the sizes in an OCDBT store. The decoders also spend from the open Budget.

#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace shardkeep::ocdbt {

// The format's own limits.
inline constexpr uint64_t kMaxNameBytes = 65535;  // Of a key or a path.
inline constexpr uint64_t kMaxNodeEntries = uint64_t{1} << 20;
inline constexpr uint64_t kMaxInlineBytes = kMiB;

// Of one manifest or node, stored or decoded. Orbax splits its nodes at 100 MB.
inline constexpr uint64_t kMaxObjectBytes = 256 * kMiB;

}  // namespace shardkeep::ocdbt
