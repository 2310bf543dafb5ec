// Text for people: colour, columns and paragraphs. Every report is built from these, and is given a
// Theme that says what its output can show.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardkeep {

enum class Tone : uint8_t { kPlain, kStrong, kFaint, kGood, kWarning, kBad };

// What the output can show. The default suits a file or a pipe.
struct Theme {
  bool color = false;
  size_t width = 0;  // Paragraphs are wrapped to it, unless it is 0.

  std::string Paint(Tone tone, std::string_view text) const;

  // `lead` and then `text`, with later lines indented to match, and a newline.
  std::string Paragraph(std::string_view lead, std::string_view text) const;

  // Wraps the lines of `text` that are too wide, between words, but for commands to be pasted.
  std::string Fit(std::string_view text) const;
};

// How many columns of a terminal this printable text takes, painted or not.
size_t DisplayWidth(std::string_view text);

// One line of a progress bar, no wider than `width` unless that is 0.
std::string ProgressLine(std::string_view work, uint64_t done, uint64_t total, size_t width);

class Table {
 public:
  struct Cell {
    std::string text;  // Printable.
    Tone tone = Tone::kPlain;
  };

  // A letter for each column: `l` to align it left, `r` right. Empty columns take no room.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  // A row may leave out its last cells.
  void Add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }
  void AddHeading(const std::vector<std::string>& names);

  // Where the theme is too narrow, long texts go on in the next line of their column.
  std::string Text(const Theme& theme, std::string_view indent = "") const;

 private:
  std::vector<size_t> Widths(const Theme& theme, size_t indent) const;

  std::string alignment_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace shardkeep
