#include "terminal/text_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "base/clock.h"

namespace shardkeep {
namespace {

// One very long name must not push every other row off the screen.
constexpr size_t kMaxColumnWidth = 72;

size_t ColumnsOf(uint32_t code) {
  using Range = std::pair<uint32_t, uint32_t>;
  constexpr auto kWide = std::to_array<Range>({{0x1100, 0x115f},
                                               {0x2e80, 0xa4cf},
                                               {0xac00, 0xd7a3},
                                               {0xf900, 0xfaff},
                                               {0xff00, 0xff60},
                                               {0x1f300, 0x1faff},
                                               {0x20000, 0x3fffd}});
  if (code >= 0x300 && code <= 0x36f) return 0;
  const auto holds = [&](Range range) { return code >= range.first && code <= range.second; };
  return std::ranges::any_of(kWide, holds) ? 2 : 1;
}

std::string FormatTime(int64_t unix_ns, const char* format) {
  const std::time_t seconds = unix_ns / kNanosPerSecond;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

}  // namespace

std::string Style::Paint(Tone tone, std::string_view text) const {
  constexpr std::array kCodes = {"", "1", "2", "32", "33", "31"};
  if (!color || tone == Tone::kPlain || text.empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(tone)], text);
}

std::string Style::Paragraph(std::string_view lead, std::string_view text) const {
  const size_t indent = DisplayWidth(lead);
  std::string out(lead);
  size_t column = indent;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' ', 1));
    text.remove_prefix(word.size());
    const bool wraps = width > 0 && column > indent && column + DisplayWidth(word) > width;
    if (wraps) out.append("\n").append(column = indent, ' ');
    out += word.substr(wraps ? 1 : 0);
    column += DisplayWidth(word) - (wraps ? 1 : 0);
  }
  return out + "\n";
}

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  for (size_t i = 0; i < text.size();) {
    uint32_t code = static_cast<uint8_t>(text[i++]);
    if (code < 0x80) {
      ++width;
      continue;
    }
    code &= code < 0xe0 ? 0x1f : (code < 0xf0 ? 0x0f : 0x07);
    for (; i < text.size() && (text[i] & 0xc0) == 0x80; ++i) code = code << 6 | (text[i] & 0x3fU);
    width += ColumnsOf(code);
  }
  return width;
}

void Table::AddHeading(const std::vector<std::string>& names) {
  std::vector<Cell>& row = rows_.emplace_back();
  for (const std::string& name : names) row.push_back({name, Tone::kFaint});
}

std::string Table::Text(const Style& style, std::string_view indent) const {
  std::vector<size_t> widths(alignment_.size());
  for (const std::vector<Cell>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(DisplayWidth(row[i].text), kMaxColumnWidth));
    }
  }
  std::string out;
  for (const std::vector<Cell>& row : rows_) {
    out += indent;
    size_t spaces = 0;  // Held back, so that no line ends with any.
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const size_t padding = widths[i] - std::min(widths[i], DisplayWidth(row[i].text));
      if (alignment_[i] == 'r') spaces += padding;
      if (!row[i].text.empty()) out.append(std::exchange(spaces, 0), ' ');
      out += style.Paint(row[i].tone, row[i].text);
      spaces += 2 + (alignment_[i] == 'r' ? 0 : padding);
    }
    out += '\n';
  }
  return out;
}

std::string TimeText(int64_t unix_ns) {
  return unix_ns == 0 ? "" : FormatTime(unix_ns, "%Y-%m-%d %H:%M:%S UTC");
}

std::string IsoTime(int64_t unix_ns) { return FormatTime(unix_ns, "%Y-%m-%dT%H:%M:%SZ"); }

std::string ShellWord(const Location& location) {
  std::string url = location.Shown();
  if (url.find_first_of(" !\"#$&'()*;<>?[\\]^`{|}") == std::string::npos) return url;
  std::string word = "'";
  for (const char c : url) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string StrictJson(std::string_view json) {
  std::string out;
  while (!json.empty()) {
    size_t size = 1;
    if (json[0] == '"') {
      while (size < json.size() && json[size] != '"') size += json[size] == '\\' ? 2 : 1;
      out += json.substr(0, ++size);
    } else if (json[0] == 'N' || json[0] == 'I' || json.starts_with("-I")) {
      size = json.find_first_of(",]} \t\r\n");
      out += fmt::format("\"{}\"", json.substr(0, size));
    } else if (const auto byte = static_cast<uint8_t>(json[0]); byte > ' ' && byte < 0x80) {
      out += json[0];
    }
    json.remove_prefix(std::min(size, json.size()));
  }
  return out.empty() ? "null" : out;
}

}  // namespace shardkeep
