// A streaming JSON reader for large metadata files. The caller asks for the values that it expects,
// in order:
//   in.Object([&](std::string_view key) { sizes.emplace(key, in.Integer()); });

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardkeep {

// Walks through JSON text without building it in memory. Orbax's files take megabytes, their order
// matters, and what comes before a cut is worth having: ParseJson serves none of these.
// It takes all that Python's `json` writes: NaN, integers of any size and lone surrogates.
// Bad syntax or an unexpected type is kCorrupt. The text must outlive the cursor.
class JsonCursor {
 public:
  // Skips a byte-order mark.
  explicit JsonCursor(std::string_view text);

  // Calls `member(key)`, which must consume the value.
  template <typename Visit>
  void Object(Visit member) {
    std::string scratch;
    for (bool more = Open('{', '}'); more; more = Continues('}')) {
      const std::string_view key = String(scratch);
      Expect(':');
      member(key);
    }
  }

  // Calls `element()`, which must consume it.
  template <typename Visit>
  void Array(Visit element) {
    for (bool more = Open('[', ']'); more; more = Continues(']')) element();
  }

  // UTF-8, except that a lone surrogate is encoded like any other code point.
  std::string String();
  int64_t Integer();
  bool Boolean();
  // Consumes the next value if it is null.
  bool Null();
  // Consumes any value, and gives it if it is a number. One that is too large is an infinity.
  std::optional<double> Number();
  // Checks and consumes any value, and returns its text. It does not recurse, so the value may be
  // nested far deeper than kMaxJsonDepth.
  std::string_view Skip();
  // The deepest nesting of any value that was skipped.
  size_t deepest_skipped() const { return deepest_skipped_; }

  // The first character of the next value.
  char Peek();
  void ExpectEnd();

 private:
  // A view of the text, or of `scratch` if there are escapes.
  std::string_view String(std::string& scratch);
  std::string_view Token();
  std::string_view QuotedString();
  std::string_view Word();
  void SkipScalar(std::string& scratch);
  bool Open(char open, char close);
  bool Continues(char close);
  void Expect(char wanted);
  void SkipSpace();
  [[noreturn]] void Reject(std::string_view wanted) const;

  std::string_view text_;
  size_t at_ = 0;
  int depth_ = 0;
  size_t deepest_skipped_ = 0;
};

// The one value in `text`, without a byte-order mark or space around it. Bad JSON is kCorrupt.
std::string CheckedJson(std::string_view text);

// The text of the next value, or "" if that is null or an empty object.
std::string OptionalJson(JsonCursor& in);

}  // namespace shardkeep
