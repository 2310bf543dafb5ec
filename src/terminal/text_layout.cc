#include "terminal/text_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"

namespace shardkeep {
namespace {

// One very long name must not push every other row off the screen.
constexpr size_t kMaxColumnWidth = 72;

// A table that is too wide narrows its columns of text, down to this. Times and types fit in it.
constexpr size_t kMinColumnWidth = 24;
constexpr size_t kMinLastColumnWidth = 12;
constexpr size_t kColumnGap = 2;
constexpr size_t kBarCells = 24;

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

// Takes the first character off `text`, and returns its width. An escape of colour has none.
size_t TakeCharacter(std::string_view& text) {
  uint32_t code = static_cast<uint8_t>(text[0]);
  size_t size = code == 0x1b ? std::min(text.find('m'), text.size() - 1) + 1 : 1;
  const bool is_ascii = code < 0x80;
  if (!is_ascii) {
    code &= code < 0xe0 ? 0x1f : (code < 0xf0 ? 0x0f : 0x07);
    for (; size < text.size() && (text[size] & 0xc0) == 0x80; ++size)
      code = code << 6 | (text[size] & 0x3fU);
  }
  text.remove_prefix(size);
  return is_ascii ? (code == 0x1b ? 0 : 1) : ColumnsOf(code);
}

// Takes as much off `text` as fits into `width`: up to a space or a comma, if there is one.
std::string TakeColumns(std::string& text, size_t width) {
  std::string_view rest = text;
  size_t size = 0;
  for (size_t used = 0; !rest.empty() && (used += TakeCharacter(rest)) <= width;)
    size = text.size() - rest.size();
  if (size < text.size()) {
    const size_t gap = text.find_last_of(" ,", size - 1);
    if (gap != std::string::npos && gap >= size / 2) size = gap + 1;
  }
  std::string taken = text.substr(0, size);
  text.erase(0, size);
  return taken;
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

std::string Theme::Fit(std::string_view text) const {
  if (width == 0) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(line.size());
    const size_t indent = std::min(line.find_first_not_of(' '), line.size());
    if (DisplayWidth(line) <= width ||
        (indent > 0 && line.substr(indent).starts_with("shardkeep "))) {
      out += line;
    } else {
      out += Paragraph(line.substr(0, indent), line.substr(indent));
      out.pop_back();
    }
    if (!text.empty()) out += '\n';
    text.remove_prefix(std::min<size_t>(text.size(), 1));
  }
  return out;
}

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) width += TakeCharacter(text);
  return width;
}

std::string ProgressLine(std::string_view work, uint64_t done, uint64_t total, size_t width) {
  const double share =
      std::min(1.0, static_cast<double>(done) / static_cast<double>(std::max<uint64_t>(total, 1)));
  const auto full = static_cast<size_t>(share * kBarCells);
  std::string bar;
  for (size_t i = 0; i < kBarCells; ++i) bar += i < full ? "█" : "░";
  const std::string percent = fmt::format("{:3.0f}%", 100 * share);
  const std::string line =
      fmt::format("{} {} {}  {} of {}", work, bar, percent, HumanBytes(done), HumanBytes(total));
  // A line that wraps could not be drawn over.
  return width == 0 || DisplayWidth(line) < width ? line : percent;
}

void Table::AddHeading(const std::vector<std::string>& names) {
  std::vector<Cell>& row = rows_.emplace_back();
  for (const std::string& name : names) row.push_back({name, Tone::kFaint});
}

std::vector<size_t> Table::Widths(const Theme& theme, size_t indent) const {
  std::vector<size_t> widths(alignment_.size());
  for (const std::vector<Cell>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(DisplayWidth(row[i].text), kMaxColumnWidth));
    }
  }
  if (theme.width == 0) return widths;
  size_t total = indent;
  for (const size_t width : widths) total += width == 0 ? 0 : width + kColumnGap;
  const auto slack = [&](size_t i) {
    const size_t least = i + 1 == widths.size() ? kMinLastColumnWidth : kMinColumnWidth;
    return alignment_[i] == 'l' ? widths[i] - std::min(widths[i], least) : 0;
  };
  for (; total > theme.width + kColumnGap; --total) {
    size_t loosest = 0;
    for (size_t i = 1; i < widths.size(); ++i) loosest = slack(i) > slack(loosest) ? i : loosest;
    if (slack(loosest) == 0) break;
    --widths[loosest];
  }
  return widths;
}

std::string Table::Text(const Theme& theme, std::string_view indent) const {
  const std::vector<size_t> widths = Widths(theme, indent.size());
  const auto has_text = [](const Cell& cell) { return !cell.text.empty(); };
  std::string out;
  for (std::vector<Cell> row : rows_) {
    do {
      out += indent;
      size_t spaces = 0;  // Held back, so that no line ends with any.
      for (size_t i = 0; i < row.size(); ++i) {
        if (widths[i] == 0) row[i].text.clear();
        if (widths[i] == 0) continue;
        std::string text = TakeColumns(row[i].text, theme.width == 0 ? SIZE_MAX : widths[i]);
        if (!row[i].text.empty() && text.ends_with(' ')) text.pop_back();
        const size_t padding = widths[i] - std::min(widths[i], DisplayWidth(text));
        if (alignment_[i] == 'r') spaces += padding;
        if (!text.empty()) out.append(std::exchange(spaces, 0), ' ');
        out += theme.Paint(row[i].tone, text);
        spaces += kColumnGap + (alignment_[i] == 'r' ? 0 : padding);
      }
      out += '\n';
    } while (std::ranges::any_of(row, has_text));
  }
  return out;
}

}  // namespace shardkeep
