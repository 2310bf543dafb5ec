#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardkeep {

// One zstd frame, at a level that suits metadata.
std::string ZstdCompress(std::string_view raw);

// Decodes frames that may omit their content size. Memory follows what is really decoded, and
// damage or more than `max_bytes` of output is kCorrupt.
std::string ZstdDecompress(std::string_view stored, uint64_t max_bytes);

}  // namespace shardkeep
