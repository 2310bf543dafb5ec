#include "base/json.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/budget.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace shardkeep {
namespace {

struct NonFinite {
  std::string_view token;
  double value;
};
constexpr std::array<NonFinite, 3> kNonFinite = {{
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
}};

const NonFinite* NonFiniteNamed(std::string_view token) {
  for (const NonFinite& each : kNonFinite) {
    if (token == each.token) return &each;
  }
  return nullptr;
}

// The parser has no tokens for non-finite numbers, so they pass through it as strings that start
// with a marker which the text cannot have foreseen.
struct Disguised {
  std::string marker;  // Empty if there are none, and then `text` is too.
  std::string text;
};

bool IsWordCharacter(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' ||
         c == '+' || c == '.';
}

Disguised CheckDepthAndDisguise(std::string_view text) {
  Disguised result;
  size_t copied = 0;
  int64_t depth = 0;
  for (size_t at = 0, size = 0; at < text.size(); at += size) {
    size = JsonTokenSize(text.substr(at));
    const char c = text[at];
    if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) {
        Fail(ErrorCode::kCorrupt, "its JSON is nested more than {} deep", kMaxJsonDepth);
      }
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '\0') {
      // The parser would take it for the end, and ignore what follows.
      Fail(ErrorCode::kCorrupt, "it is not valid JSON: byte {} is zero", at);
    } else if (const NonFinite* number = NonFiniteNamed(text.substr(at, size))) {
      if (result.marker.empty()) result.marker = RandomHex(16);
      result.text.append(text.substr(copied, at - copied));
      result.text += fmt::format("\"{}{}\"", result.marker, number->token);
      copied = at + size;
    }
  }
  if (!result.marker.empty()) result.text.append(text.substr(copied));
  return result;
}

void Unmask(Json& value, const std::string& marker) {
  if (value.is_string()) {
    const std::string_view text = value.get_ref<const std::string&>();
    if (text.starts_with(marker)) value = NonFiniteNamed(text.substr(marker.size()))->value;
  } else if (value.is_structured()) {
    for (auto child = value.begin(); child != value.end(); ++child) {
      if (value.is_object() && child.key().starts_with(marker)) {
        Fail(ErrorCode::kCorrupt, "it is not valid JSON: a key is not a string");
      }
      Unmask(*child, marker);
    }
  }
}

// The library's message, without its error number or the token, which can be as long as the file.
std::string Reason(const Json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find(' ') + 1);
  return Printable(reason.substr(0, std::min<size_t>(reason.find("; last read"), 200)));
}

}  // namespace

size_t JsonTokenSize(std::string_view text) {
  size_t size = 1;
  if (text[0] == '"') {
    while (size < text.size() && text[size] != '"') size += text[size] == '\\' ? 2 : 1;
    return size + 1;
  }
  while (IsWordCharacter(text[0]) && size < text.size() && IsWordCharacter(text[size])) ++size;
  return size;
}

bool IsJsonWord(std::string_view token) { return IsWordCharacter(token[0]); }

uint64_t CostOfJson(std::string_view text) {
  // An empty dict of Python's and the pointer to it. Each value but the first follows such a mark.
  constexpr uint64_t kValueBytes = 72;
  const auto is_mark = [](char c) { return c == ',' || c == '[' || c == '{' || c == ':'; };
  return kValueBytes * std::ranges::count_if(text, is_mark);
}

std::string StrictJson(std::string_view json) {
  std::string out;
  while (!json.empty()) {
    const std::string_view token = json.substr(0, JsonTokenSize(json));
    json.remove_prefix(token.size());
    if (NonFiniteNamed(token) != nullptr) {
      AppendJsonQuoted(out, token);
    } else if (const auto byte = static_cast<uint8_t>(token[0]); byte > ' ' && byte < 0x80) {
      out += token;  // Neither space nor a byte-order mark.
    }
  }
  return out.empty() ? "null" : out;
}

Json ParseJson(std::string_view text) {
  Budget::Spend(CostOfJson(text));
  const Disguised disguised = CheckDepthAndDisguise(text);
  try {
    if (disguised.marker.empty()) return Json::parse(text);
    Json value = Json::parse(std::string_view(disguised.text));
    Unmask(value, disguised.marker);
    return value;
  } catch (const Json::exception& error) {
    Fail(ErrorCode::kCorrupt, "it is not valid JSON: {}", Reason(error));
  }
}

void AppendJsonQuoted(std::string& out, std::string_view text) {
  // The text is quoted a slice at a time, which bounds the temporary copy.
  constexpr size_t kSliceBytes = 1 << 16;
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  out += '"';
  while (!text.empty()) {
    size_t size = std::min(text.size(), kSliceBytes);
    while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;  // Keeps a character whole.
    const std::string_view slice = text.substr(0, size);
    text.remove_prefix(size);
    if (std::ranges::all_of(slice, is_plain)) {
      out += slice;
      continue;
    }
    const std::string quoted =
        Json(slice).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
    out.append(quoted, 1, quoted.size() - 2);
  }
  out += '"';
}

std::string JsonQuoted(std::string_view text) {
  std::string quoted;
  AppendJsonQuoted(quoted, text);
  return quoted;
}

}  // namespace shardkeep
