#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

namespace shardkeep {
namespace {

struct CodePoint {
  uint32_t value = 0;
  size_t size = 0;  // 0 where the bytes are not UTF-8.
};

CodePoint FirstCodePoint(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xc0 || lead > 0xf4) return {};
  const size_t size = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (text.size() < size) return {};
  uint32_t value = lead & (0x7fU >> size);
  for (size_t i = 1; i < size; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xc0) != 0x80) return {};
    value = value << 6 | (byte & 0x3fU);
  }
  // By the length of a UTF-8 sequence, the smallest code point that it may encode.
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  if (value < kSmallest[size] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000)) return {};
  return {value, size};
}

bool MovesTheCursor(uint32_t c) {
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

// Levenshtein distance, in bytes.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t size = FirstCodePoint(text).size;
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const CodePoint c = FirstCodePoint(text);
    if (c.size == 0 || (c.size == 1 && MovesTheCursor(c.value))) {
      out += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    } else if (MovesTheCursor(c.value)) {
      out += fmt::format("\\u{:04x}", c.value);
    } else {
      out += text.substr(0, c.size);
    }
    text.remove_prefix(std::max<size_t>(c.size, 1));
  }
  return out;
}

std::string Clipped(std::string_view text, size_t most) {
  if (text.size() <= most) return Printable(text);
  while (most > 0 && (text[most] & 0xc0) == 0x80) --most;
  return Printable(text.substr(0, most)) + "…";
}

std::string HumanBytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string Counted(uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string Abridged(const std::vector<std::string>& items, size_t most,
                     std::string_view separator) {
  std::string out;
  for (size_t i = 0; i < std::min(most, items.size()); ++i) {
    if (i > 0) out += separator;
    out += items[i];
  }
  if (items.size() > most) {
    out += separator.starts_with('\n') ? separator : " ";
    out += fmt::format("and {} more", items.size() - most);
  }
  return out;
}

std::vector<size_t> LikelyMeant(std::string_view name, const std::vector<std::string>& candidates,
                                size_t max_typos,
                                const std::function<bool(std::string_view)>& is_related) {
  // Comparing takes quadratic time, so these keep a hint about a huge tree to a few seconds.
  constexpr size_t kLongestCompared = 256;
  constexpr size_t kMostCompared = 50'000;
  std::vector<size_t> found;
  for (size_t i = 0; is_related && i < candidates.size(); ++i) {
    if (is_related(candidates[i])) found.push_back(i);
  }
  if (!found.empty()) return found;
  std::multimap<size_t, size_t> by_typos;
  for (size_t i = 0; i < std::min(candidates.size(), kMostCompared); ++i) {
    const auto [shorter, longer] = std::minmax({name.size(), candidates[i].size()});
    if (longer > kLongestCompared || longer - shorter > max_typos) continue;
    const size_t typos = EditDistance(name, candidates[i]);
    if (typos <= max_typos) by_typos.emplace(typos, i);
  }
  for (const auto& [typos, i] : by_typos) found.push_back(i);
  return found;
}

}  // namespace shardkeep
