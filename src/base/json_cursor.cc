#include "base/json_cursor.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace shardkeep {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Above what any Python up to 3.13 can write, which is 10,000 levels.
constexpr size_t kMaxSkippedDepth = 20'000;

// Takes the first character of `text` if it is one of `any_of`.
bool TakeOneOf(std::string_view& text, std::string_view any_of) {
  if (text.empty() || any_of.find(text[0]) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

bool TakeDigits(std::string_view& text) {
  const size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
  text.remove_prefix(count);
  return count > 0;
}

bool IsJsonNumber(std::string_view word) {
  if (word == "NaN") return true;
  TakeOneOf(word, "-");
  if (word == "Infinity") return true;
  if (!TakeOneOf(word, "0") && !TakeDigits(word)) return false;
  if (TakeOneOf(word, ".") && !TakeDigits(word)) return false;
  if (!TakeOneOf(word, "eE")) return word.empty();
  TakeOneOf(word, "+-");
  return TakeDigits(word) && word.empty();
}

// The value of the escape \uXXXX that `text` starts with, if it does.
std::optional<uint32_t> EscapedUnit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  uint32_t unit = 0;
  const char* end = text.data() + 6;
  if (std::from_chars(text.data() + 2, end, unit, 16).ptr != end) return std::nullopt;
  return unit;
}

void AppendCodePoint(std::string& out, uint32_t code) {
  const int following =
      (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  const uint32_t lead = following == 0 ? 0 : 0xff80U >> following;
  out += static_cast<char>(lead | code >> 6 * following);
  for (int i = following; i-- > 0;) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

// `text` is what stands between the quotes. False if it is not valid there.
bool Unescape(std::string_view text, std::string& out) {
  out.clear();
  if (!IsUtf8(text)) return false;
  while (!text.empty()) {
    if (static_cast<uint8_t>(text[0]) < ' ') return false;
    if (text[0] != '\\') {
      out += text[0];
      text.remove_prefix(1);
    } else if (const std::optional<uint32_t> unit = EscapedUnit(text)) {
      const uint32_t next = EscapedUnit(text.substr(6)).value_or(0);
      const bool is_pair = (*unit & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00;
      AppendCodePoint(out, is_pair ? 0x10000 + ((*unit & 0x3ff) << 10 | (next & 0x3ff)) : *unit);
      text.remove_prefix(is_pair ? 12 : 6);
    } else {
      const size_t letter = std::string_view("\"\\/bfnrt").find(text[1]);
      if (letter == std::string_view::npos) return false;
      out += "\"\\/\b\f\n\r\t"[letter];
      text.remove_prefix(2);
    }
  }
  return true;
}

}  // namespace

JsonCursor::JsonCursor(std::string_view text) : text_(text) {
  if (text_.starts_with(kByteOrderMark)) at_ = kByteOrderMark.size();
}

void JsonCursor::Reject(std::string_view wanted) const {
  if (at_ >= text_.size()) Fail(ErrorCode::kCorrupt, "it is cut short after {} bytes", at_);
  Fail(ErrorCode::kCorrupt, "its JSON needs {} at byte {}", wanted, at_);
}

void JsonCursor::SkipSpace() {
  for (; at_ < text_.size(); ++at_) {
    const char c = text_[at_];
    if (c != ' ' && c != '\n' && c != '\r' && c != '\t') return;
  }
}

char JsonCursor::Peek() {
  SkipSpace();
  if (at_ == text_.size()) Reject("a value");
  return text_[at_];
}

void JsonCursor::Expect(char wanted) {
  if (Peek() != wanted) Reject(fmt::format("`{}`", wanted));
  ++at_;
}

void JsonCursor::ExpectEnd() {
  SkipSpace();
  if (at_ != text_.size()) Reject("to end");
}

bool JsonCursor::Open(char open, char close) {
  Expect(open);
  if (++depth_ > kMaxJsonDepth) {
    Fail(ErrorCode::kCorrupt, "its JSON is nested more than {} deep", kMaxJsonDepth);
  }
  return Peek() != close || Continues(close);
}

bool JsonCursor::Continues(char close) {
  const bool more = Peek() == ',';
  Expect(more ? ',' : close);
  if (!more) --depth_;
  return more;
}

std::string_view JsonCursor::Token() {
  const size_t start = at_;
  at_ += JsonTokenSize(text_.substr(start));
  if (at_ <= text_.size()) return text_.substr(start, at_ - start);
  at_ = text_.size();
  Reject("a quote");
}

std::string_view JsonCursor::QuotedString() {
  if (Peek() != '"') Reject("`\"`");
  return Token();
}

std::string_view JsonCursor::String(std::string& scratch) {
  const std::string_view quoted = QuotedString();
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '\\'; };
  const std::string_view inside = quoted.substr(1, quoted.size() - 2);
  if (std::ranges::all_of(inside, is_plain)) return inside;
  if (!Unescape(inside, scratch)) {
    at_ -= quoted.size();
    Reject("a string in UTF-8 with valid escapes");
  }
  return scratch;
}

std::string JsonCursor::String() {
  std::string scratch;
  return std::string(String(scratch));
}

std::string_view JsonCursor::Word() {
  Peek();
  if (!IsJsonWord(text_.substr(at_))) Reject("a value");
  return Token();
}

int64_t JsonCursor::Integer() {
  const std::string_view word = Word();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end()) Reject("an integer");
  return value;
}

bool JsonCursor::Boolean() {
  const std::string_view word = Word();
  if (word != "true" && word != "false") Reject("true or false");
  return word == "true";
}

bool JsonCursor::Null() {
  if (Peek() != 'n') return false;
  if (Word() != "null") Reject("null");
  return true;
}

std::optional<double> JsonCursor::Number() {
  const std::string_view word = Skip();
  if (!IsJsonNumber(word)) return std::nullopt;
  double value = 0;
  if (std::from_chars(word.begin(), word.end(), value).ec == std::errc()) return value;
  const bool is_tiny =
      word.find("e-") != std::string_view::npos || word.find("E-") != std::string_view::npos;
  return std::copysign(is_tiny ? 0 : HUGE_VAL, word[0] == '-' ? -1.0 : 1.0);
}

void JsonCursor::SkipScalar(std::string& scratch) {
  if (Peek() == '"') return void(String(scratch));
  const std::string_view word = Word();
  if (word != "true" && word != "false" && word != "null" && !IsJsonNumber(word)) Reject("a value");
}

std::string_view JsonCursor::Skip() {
  Peek();
  const size_t start = at_;
  std::string closers;  // Of the containers that are open, from the outermost.
  std::string scratch;
  do {
    if (closers.ends_with('}')) {
      String(scratch);
      Expect(':');
    }
    if (const char first = Peek(); first == '{' || first == '[') {
      ++at_;
      closers += first == '{' ? '}' : ']';
      deepest_skipped_ = std::max(deepest_skipped_, closers.size());
      if (closers.size() > kMaxSkippedDepth) {
        Fail(ErrorCode::kCorrupt, "its JSON is nested more than {} deep", kMaxSkippedDepth);
      }
      if (Peek() != closers.back()) continue;
    } else {
      SkipScalar(scratch);
    }
    for (; !closers.empty() && Peek() != ','; closers.pop_back()) Expect(closers.back());
    if (!closers.empty()) Expect(',');
  } while (!closers.empty());
  return text_.substr(start, at_ - start);
}

std::string CheckedJson(std::string_view text) {
  JsonCursor in(text);
  const std::string_view value = in.Skip();
  in.ExpectEnd();
  return std::string(value);
}

std::string OptionalJson(JsonCursor& in) {
  const std::string_view text = in.Skip();
  const bool is_empty = text[0] == '{' && JsonCursor(text.substr(1)).Peek() == '}';
  return text == "null" || is_empty ? "" : std::string(text);
}

}  // namespace shardkeep
