// Helpers for wording errors and reports: escaping names that came from users or files, formatting
// sizes and counts, and suggesting what a misspelled name was meant to be.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

bool IsUtf8(std::string_view text);

// Users' text made safe for a message or a terminal: control characters, direction overrides and
// bytes that are not UTF-8 become escapes.
std::string Printable(std::string_view text);

// The same, but of only the first `most` bytes, and then an ellipsis if there were more.
std::string Clipped(std::string_view text, size_t most);

// "17 B", "1.5 MiB".
std::string HumanBytes(uint64_t bytes);

// "1 leaf", "3 leaves".
std::string Counted(uint64_t count, std::string_view one, std::string_view many);

// The first `most` items between separators, and then how many are left: "a, b and 7 more".
std::string Abridged(const std::vector<std::string>& items, size_t most,
                     std::string_view separator = ", ");

// For "did you mean": the positions of the candidates that `name` may have been meant to be. These
// are all that are related to it, in the caller's sense, or if there are none, those that are at
// most `max_typos` edits away, nearest first.
std::vector<size_t> LikelyMeant(std::string_view name, const std::vector<std::string>& candidates,
                                size_t max_typos,
                                const std::function<bool(std::string_view)>& is_related = nullptr);

}  // namespace shardkeep
