// Converts between the public C++ API's names for leaves and dtypes, which are plain strings, and
// the core's types. Only the implementation of include/shardkeep/checkpoint.h uses it.

#pragma once

#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "shardkeep/checkpoint.h"
#include "tree/tree.h"

namespace shardkeep::api {

inline Path ToPath(const KeyPath& keys) {
  Path path;
  for (const std::string& key : keys) path.emplace_back(key);
  return path;
}

inline KeyPath ToKeys(const Path& path) {
  KeyPath keys;
  for (const Key& key : path) keys.push_back(key.text());
  return keys;
}

inline DType ToDType(std::string_view name) {
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  Fail(ErrorCode::kInvalid, R"("{}" is not a dtype. Use NumPy's name for it, such as "float32")",
       Printable(name));
}

}  // namespace shardkeep::api
