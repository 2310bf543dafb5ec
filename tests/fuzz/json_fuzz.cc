// The input is a user's metadata or metrics. The cursor is compared with the library's parser.

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/json_cursor.h"
#include "formats/safetensors/format.h"
#include "harness.h"
#include "run/retention.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  Tolerate([&] {
    const Json value = ParseJson(input);
    Require([&] {
      CheckedJson(input);
      if (value.is_string()) SK_CHECK(JsonCursor(input).String() == value.get<std::string>());
    });
  });
  const std::string json = CheckedJson(input);
  try {
    ParseJson(json);
  } catch (const Error& error) {
    // Only the cursor takes these.
    const std::string_view why = error.what();
    const auto says = [&](std::string_view word) { return why.find(word) != why.npos; };
    SK_CHECK(says("surrogate") || says("overflow") || says("nested"));
  }
  Require([&] {
    ScoreIn(json, "loss");
    CheckedJson(StrictJson(json));
    safetensors::EncodeHeader({.metadata = json});
  });
}

}  // namespace shardkeep::fuzz
