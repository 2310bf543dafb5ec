#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

bool IsUtf8(std::string_view text);

// Users' text made safe for a message or a terminal: control characters, direction overrides and
// bytes that are not UTF-8 become escapes.
std::string Printable(std::string_view text);

// "17 B", "1.5 MiB".
std::string HumanBytes(uint64_t bytes);

// "1 leaf", "3 leaves".
std::string Counted(uint64_t count, std::string_view one, std::string_view many);

// The first `most` items between separators, and then how many are left: "a, b and 7 more".
std::string Abridged(const std::vector<std::string>& items, size_t most,
                     std::string_view separator = ", ");

// Levenshtein distance, in bytes.
size_t EditDistance(std::string_view a, std::string_view b);

}  // namespace shardkeep
