// A name in a rule for weights, such as "model.layers.{i}.mlp.experts.{e}.weight". Each placeholder
// stands for a number, and counts the arrays of a stack. With a range, as in "{i=3:}" or
// "{i=1:24:2}", it stands only for the numbers of that slice, and counts from its start.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "array/box.h"

namespace shardkeep {

class NamePattern {
 public:
  // "{{" and "}}" are plain braces. kInvalid for any other brace that is not a placeholder's.
  explicit NamePattern(std::string_view text);

  // In order of their first appearance.
  const std::vector<std::string>& placeholders() const { return placeholders_; }

  // The position that `name` has along each placeholder, if it fits.
  std::optional<Dims> Match(std::string_view name) const;
  // The inverse. kMismatch for a position beyond the end of a range.
  std::string NameAt(const Dims& position) const;

  // Has this placeholder start `count` positions later.
  void Skip(size_t placeholder, int64_t count);

 private:
  struct Range {
    int64_t start = 0;
    int64_t stop = INT64_MAX;
    int64_t step = 1;
  };

  void AddPlaceholder(std::string_view inside);

  std::vector<std::string> placeholders_;
  std::vector<Range> ranges_;
  // The name is texts_[0], the placeholder uses_[0], texts_[1], and so on.
  std::vector<std::string> texts_;
  std::vector<size_t> uses_;
};

// Whether this is a letter or "_", followed by those and digits. Bytes beyond ASCII are letters.
bool IsIdentifier(std::string_view text);

}  // namespace shardkeep
