#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace shardkeep {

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
