#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace shardkeep {

// Objects are sorted by key: the ordered kind takes quadratic time to build.
using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 512;

// Parses JSON as Python writes it and editors re-save it: a byte-order mark is skipped, and NaN,
// Infinity and -Infinity are numbers. Bad syntax or deeper nesting than the limit is kCorrupt.
Json ParseJson(std::string_view text);

// `text` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
std::string JsonQuoted(std::string_view text);
// The same, added to `out` with no copy of the whole on the way.
void AppendJsonQuoted(std::string& out, std::string_view text);

}  // namespace shardkeep
