#include "tree/tree.h"

#include <fmt/core.h>

#include "base/text.h"

namespace shardkeep {

std::string NameOf(const Path& path) {
  std::string name;
  for (const Key& key : path) {
    if (&key != path.data()) name += '.';
    name += key.text();
  }
  return name;
}

std::string Shown(const Path& path) {
  if (path.empty()) return "<root>";
  std::string name;
  for (const Key& key : path) {
    if (&key != path.data()) name += '.';
    const bool plain = !key.text().empty() && key.text().find('.') == std::string::npos;
    name += plain ? Printable(key.text()) : fmt::format("\"{}\"", Printable(key.text()));
  }
  return name;
}

std::optional<size_t> PerProcessDepth(const Path& path) {
  for (size_t depth = 0; depth < path.size(); ++depth) {
    if (path[depth].parent().kind == ContainerKind::kPerProcess) return depth;
  }
  return std::nullopt;
}

std::string Describe(const Leaf& leaf) {
  switch (leaf.kind) {
    case LeafKind::kArray:
      break;
    case LeafKind::kString:
      return "a string";
    case LeafKind::kNone:
      return "None";
    case LeafKind::kEmpty:
      return "an empty container";
    case LeafKind::kInteger:
      return "a large integer";
    case LeafKind::kStatic:
      return fmt::format("a static {}", Printable(leaf.text));
    case LeafKind::kJson:
      return "a JSON item";
  }
  const Array& array = leaf.array;
  if (array.form == ArrayForm::kBytes) return "bytes";
  Dims shape = array.zarr.shape;
  if (array.key_impl.empty() || shape.empty()) {
    return fmt::format("{} {}", NameOf(array.zarr.dtype), ShapeText(shape));
  }
  shape.pop_back();
  return fmt::format("key<{}> {}", Printable(array.key_impl), ShapeText(shape));
}

}  // namespace shardkeep
