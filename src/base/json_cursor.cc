#include "base/json_cursor.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace shardkeep {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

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
  if (std::ranges::all_of(quoted, is_plain)) return quoted.substr(1, quoted.size() - 2);
  scratch = ParseJson(quoted).get<std::string>();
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

std::string_view JsonCursor::Skip() {
  const char first = Peek();
  const size_t start = at_;
  if (first == '{') {
    Object([&](std::string_view) { Skip(); });
  } else if (first == '[') {
    Array([&] { Skip(); });
  } else if (first == '"') {
    QuotedString();
  } else {
    Word();
  }
  return text_.substr(start, at_ - start);
}

std::string CheckedJson(std::string_view text) {
  ParseJson(text);
  return std::string(JsonCursor(text).Skip());
}

std::string OptionalJson(JsonCursor& in) {
  const std::string_view text = in.Skip();
  const Json value = ParseJson(text);
  return value.is_null() || value == Json::object() ? "" : std::string(text);
}

}  // namespace shardkeep
