#include "rules/name_pattern.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";
// Any number of so many digits fits an int32, so positions and their products cannot overflow.
constexpr size_t kMaxPlaceholderDigits = 9;

// Nothing unless it is written as a program would write an index: "7", and not "07".
std::optional<int64_t> IndexNumber(std::string_view text) {
  if (text.empty() || text.size() > kMaxPlaceholderDigits || (text[0] == '0' && text.size() > 1) ||
      text.find_first_not_of(kDecimalDigits) != std::string_view::npos) {
    return std::nullopt;
  }
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

[[noreturn]] void FailPlaceholder(std::string_view inside) {
  Fail(ErrorCode::kInvalid,
       "{{{}}} is not a placeholder. Write {{i}}, or for some numbers only {{i=3:}} or "
       "{{i=0:24:2}}, and {{{{ for a plain brace",
       Printable(inside));
}

}  // namespace

bool IsIdentifier(std::string_view text) {
  const auto is_letter = [](unsigned char c) {
    return c == '_' || c >= 0x80 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
  };
  const auto may_follow = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); };
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, may_follow) &&
         Printable(text) == text;
}

NamePattern::NamePattern(std::string_view text) : texts_(1) {
  if (text.empty()) Fail(ErrorCode::kInvalid, "a name is empty");
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_brace = text[at] == '{' || text[at] == '}';
    if (!is_brace || (at + 1 < text.size() && text[at + 1] == text[at])) {
      texts_.back() += text[at];
      at += is_brace ? 1 : 0;
      continue;
    }
    const size_t end = text.find('}', at);
    if (end == at || end == std::string_view::npos) {
      Fail(ErrorCode::kInvalid, "a brace has no partner. Double it if it is part of the name");
    }
    AddPlaceholder(text.substr(at + 1, end - at - 1));
    at = end;
  }
  for (size_t i = 1; i < texts_.size(); ++i) {
    if (texts_[i].empty() ? i + 1 == texts_.size() : texts_[i].find_first_of(kDecimalDigits) != 0) {
      continue;
    }
    Fail(ErrorCode::kInvalid, "a digit or another placeholder follows {{{}}}, which hides its end",
         placeholders_[uses_[i - 1]]);
  }
}

void NamePattern::AddPlaceholder(std::string_view inside) {
  const std::string_view name = inside.substr(0, inside.find('='));
  if (!IsIdentifier(name) || placeholders_.size() == kMaxRank) FailPlaceholder(inside);
  const size_t number = std::ranges::find(placeholders_, name) - placeholders_.begin();
  if (number == placeholders_.size()) {
    placeholders_.emplace_back(name);
    ranges_.emplace_back();
  }
  uses_.push_back(number);
  texts_.emplace_back();
  if (name.size() == inside.size()) return;

  Range& range = ranges_[number];
  std::string_view rest = inside.substr(name.size());
  if (rest.find(':') == std::string_view::npos) FailPlaceholder(inside);
  for (int64_t* field : {&range.start, &range.stop, &range.step}) {
    if (rest.empty()) break;
    rest.remove_prefix(1);
    const std::string_view digits = rest.substr(0, rest.find(':'));
    rest.remove_prefix(digits.size());
    if (!digits.empty()) *field = IndexNumber(digits).value_or(-1);
    if (*field < 0) FailPlaceholder(inside);
  }
  if (!rest.empty() || range.step == 0 || range.stop <= range.start) FailPlaceholder(inside);
}

std::optional<Dims> NamePattern::Match(std::string_view name) const {
  if (!name.starts_with(texts_[0]) || !name.ends_with(texts_.back())) return std::nullopt;
  name.remove_prefix(texts_[0].size());
  Dims position(placeholders_.size(), -1);
  for (size_t i = 0; i < uses_.size(); ++i) {
    const std::string_view digits = name.substr(0, name.find_first_not_of(kDecimalDigits));
    name.remove_prefix(digits.size());
    const Range& range = ranges_[uses_[i]];
    const int64_t number = IndexNumber(digits).value_or(-1);
    const int64_t index = (number - range.start) / range.step;
    int64_t& known = position[uses_[i]];
    if (number < range.start || number >= range.stop || (number - range.start) % range.step != 0 ||
        (known >= 0 && known != index) || !name.starts_with(texts_[i + 1])) {
      return std::nullopt;
    }
    known = index;
    name.remove_prefix(texts_[i + 1].size());
  }
  return name.empty() ? std::optional(position) : std::nullopt;
}

std::string NamePattern::NameAt(const Dims& position) const {
  std::string name = texts_[0];
  for (size_t i = 0; i < uses_.size(); ++i) {
    const Range& range = ranges_[uses_[i]];
    const int64_t number = range.start + position[uses_[i]] * range.step;
    if (number >= range.stop) {
      Fail(ErrorCode::kMismatch, "{{{}}} would reach {}, but its range stops before {}",
           placeholders_[uses_[i]], number, range.stop);
    }
    name += std::to_string(number) + texts_[i + 1];
  }
  return name;
}

void NamePattern::Skip(size_t placeholder, int64_t count) {
  ranges_[placeholder].start += count * ranges_[placeholder].step;
}

}  // namespace shardkeep
