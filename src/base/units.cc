#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

std::string LowerWithoutSpaces(std::string text) {
  std::erase(text, ' ');
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::optional<double> SecondsIn(std::string_view unit) {
  using Spellings = std::pair<std::string_view, double>;
  constexpr auto kUnits = std::to_array<Spellings>({{" ms ", 0.001},
                                                    {" s sec secs second seconds ", 1},
                                                    {" m min mins minute minutes ", 60},
                                                    {" h hr hrs hour hours ", 3600},
                                                    {" d day days ", 86'400},
                                                    {" w week weeks ", 604'800}});
  for (const auto& [spellings, seconds] : kUnits) {
    if (spellings.find(fmt::format(" {} ", unit)) != std::string_view::npos) return seconds;
  }
  return std::nullopt;
}

}  // namespace

uint64_t ParseSize(std::string_view text) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string unit = LowerWithoutSpaces({end, text.end()});
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  number = std::round(number * std::pow(is_binary ? 1024 : 1000, power));
  const bool is_unit = unit.empty() || (power > 0 && (unit.size() == 1 || is_binary));
  if (error == std::errc() && is_unit && number >= 1 && number < 0x1p62) {
    return static_cast<uint64_t>(number);
  }
  Fail(ErrorCode::kInvalid, "\"{}\" is not a size. Give one such as 5GB, 500MiB or 4096",
       Printable(text));
}

double ParseDuration(std::string_view text) {
  constexpr std::string_view kNumerals = "0123456789.";
  double total_s = 0;
  size_t at = 0;
  do {
    double number = 0;
    const auto [end, error] =
        std::from_chars(text.begin() + at, text.end(), number, std::chars_format::fixed);
    const size_t next = std::min(text.find_first_of(kNumerals, end - text.begin()), text.size());
    const bool is_bare = at == 0 && end == text.end();
    const std::optional<double> unit_s =
        is_bare ? 1 : SecondsIn(LowerWithoutSpaces({end, text.begin() + next}));
    if (error != std::errc() || !unit_s || !std::isfinite(number) || std::signbit(number)) {
      Fail(ErrorCode::kInvalid,
           "\"{}\" is not a length of time. Give one such as 90s, 10m, 6h, 2d or 1h30m",
           Printable(text));
    }
    total_s += number * *unit_s;
    at = next;
  } while (at < text.size());
  return total_s;
}

std::string HumanDuration(double seconds) {
  if (seconds < 1) return fmt::format("{:.3g} ms", std::min(1000 * seconds, 999.0));
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  if (seconds < 7200) return fmt::format("{:.3g} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace shardkeep
