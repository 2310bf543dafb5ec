#include "terminal/text_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace shardkeep {
namespace {

// One very long name must not push every other row off the screen.
constexpr size_t kMaxColumnWidth = 72;

size_t ColumnsOf(uint32_t code) {
  using Range = std::pair<uint32_t, uint32_t>;
  // The main ranges of Unicode whose characters take two columns.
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

}  // namespace

std::string Theme::Paint(Tone tone, std::string_view text) const {
  // The ANSI code of each Tone: none, bold, faint, green, yellow and red.
  constexpr std::array kCodes = {"", "1", "2", "32", "33", "31"};
  if (!color || tone == Tone::kPlain || text.empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(tone)], text);
}

std::string Theme::Paragraph(std::string_view lead, std::string_view text) const {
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

std::string Table::Text(const Theme& theme, std::string_view indent) const {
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
      out += theme.Paint(row[i].tone, row[i].text);
      spaces += 2 + (alignment_[i] == 'r' ? 0 : padding);
    }
    out += '\n';
  }
  return out;
}

}  // namespace shardkeep
