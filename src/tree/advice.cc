#include "tree/advice.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// Shapes with more axes get no rule. It bounds the orders that are tried, and the letters.
constexpr size_t kMaxAdvisedRank = 6;

// For each axis, the letters of its factors.
using LetterAxes = std::vector<std::string>;

std::string LettersText(const LetterAxes& axes) {
  std::string text;
  for (const std::string& letters : axes) {
    std::string group;
    for (const char letter : letters)
      group += fmt::format("{}{}", group.empty() ? "" : " ", letter);
    text += fmt::format("{}{}", text.empty() ? "" : " ",
                        letters.size() == 1 ? group : "(" + group + ")");
  }
  return text;
}

// The einops pattern that takes the stored axes in this order, and then only splits and merges
// them. Empty if there is none. `factors` gets the number of its names.
std::string PatternThrough(const std::vector<size_t>& order, Dims stored, Dims wanted,
                           size_t& factors) {
  LetterAxes from(stored.size());
  LetterAxes to(wanted.size());
  factors = 0;
  for (size_t i = 0, j = 0; i < stored.size() && j < wanted.size();) {
    int64_t& a = stored[order[i]];
    int64_t& b = wanted[j];
    const int64_t size = std::min(a, b);
    if (a % size != 0 || b % size != 0) return "";
    if (size > 1) {
      from[order[i]] += static_cast<char>('a' + factors);
      to[j] += static_cast<char>('a' + factors++);
    }
    i += (a /= size) == 1 ? 1 : 0;
    j += (b /= size) == 1 ? 1 : 0;
  }
  return LettersText(from) + " -> " + LettersText(to);
}

}  // namespace

std::string ShapeAdvice(const std::string& target, const std::string& source, const Dims& stored,
                        const Dims& wanted, bool can_resize) {
  if (stored == wanted) return "";
  std::string best;
  if (Volume(stored) == Volume(wanted) && Volume(stored) > 0 &&
      std::max(stored.size(), wanted.size()) <= kMaxAdvisedRank) {
    std::vector<size_t> order(stored.size());
    std::iota(order.begin(), order.end(), 0);
    size_t fewest = SIZE_MAX;
    do {
      size_t factors = 0;
      const std::string pattern = PatternThrough(order, stored, wanted, factors);
      if (pattern.empty() || factors >= fewest) continue;
      best = pattern;
      fewest = factors;
    } while (std::ranges::next_permutation(order).found);
  }
  if (!best.empty()) {
    return fmt::format(R"(rules=[sk.Rule("{}", "{}", "{}")] would fit)", Printable(target),
                       Printable(source), best);
  }
  return can_resize && stored.size() == wanted.size() ? R"(resize="keep" would load the overlap)"
                                                      : "";
}

}  // namespace shardkeep
