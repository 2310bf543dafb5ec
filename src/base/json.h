// Parsing and writing JSON, in the dialect of the Python programs whose metadata we share.
// ParseJson suits small documents of a known form; json_cursor.h reads large ones, and users' own.

#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace shardkeep {

// Objects are sorted by key: the ordered kind takes quadratic time to build.
using Json = nlohmann::json;

// Bounds nesting, so that a damaged or crafted file cannot overflow the stack.
inline constexpr int kMaxJsonDepth = 512;

// Parses JSON as Python writes it and editors re-save it: a byte-order mark is skipped, and NaN,
// Infinity and -Infinity are numbers. Bad syntax or deeper nesting than the limit is kCorrupt.
Json ParseJson(std::string_view text);

// What it costs, in the terms of a Budget, to build all the values of `text`, here or in Python.
uint64_t CostOfJson(std::string_view text);

// JSON as Python writes it, made valid and put on one line: NaN, Infinity and -Infinity become
// strings. "null" for an empty text.
std::string StrictJson(std::string_view json);

// The size of the token that `text`, which is not empty, starts with: a string with its quotes, a
// word (a number, true, false, null, NaN or an infinity), or else one byte. For a string that is
// not closed it is beyond the text. Every scan of JSON text goes through this.
size_t JsonTokenSize(std::string_view text);
bool IsJsonWord(std::string_view token);

// `text` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
std::string JsonQuoted(std::string_view text);
// The same, added to `out` with no copy of the whole on the way.
void AppendJsonQuoted(std::string& out, std::string_view text);

// Builds the text of a JSON object or array. Values are JSON text already.
// A tree of values costs several times as much, and cannot hold NaN.
class JsonText {
 public:
  void Add(std::string_view element) {
    if (!text_.empty()) text_ += ',';
    text_ += element;
  }
  void Add(std::string_view key, std::string_view value) {
    Add(JsonQuoted(key));
    text_.append(":").append(value);
  }
  bool empty() const { return text_.empty(); }
  std::string Object() const { return "{" + text_ + "}"; }
  std::string List() const { return "[" + text_ + "]"; }

 private:
  std::string text_;
};

}  // namespace shardkeep
