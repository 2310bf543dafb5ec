// The framing around every OCDBT manifest and node: a header, the body, and a CRC-32C. Encoders
// finish with Seal, and decoders begin with Unseal.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ocdbt/bounds.h"

namespace shardkeep::ocdbt {

// The first four bytes of an object, read as a little-endian number.
enum class Magic : uint32_t { kManifest = 0x2a3adb0c, kNode = 0xde20db0c };

// Wraps `body` in a header and a checksum. It stays uncompressed, so that the same body gives the
// same bytes whatever release of zstd is installed.
std::string Seal(Magic magic, std::string_view body);

// The body of a stored object, whose size it earns for the Budget. Any damage is kCorrupt.
std::string Unseal(Magic magic, std::string_view stored);

}  // namespace shardkeep::ocdbt
