#include "tree/tree.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

void AddChildren(std::span<const Leaf> leaves, size_t depth, size_t max_depth,
                 std::vector<TreeNode>& nodes) {
  while (!leaves.empty()) {
    const Key& key = leaves[0].path[depth];
    size_t count = 1;
    if (leaves[0].path.size() > depth + 1) {
      while (count < leaves.size() && leaves[count].path.size() > depth + 1 &&
             leaves[count].path[depth] == key) {
        ++count;
      }
    }
    const std::span<const Leaf> below = leaves.first(count);
    leaves = leaves.subspan(count);
    nodes.push_back({below, depth + 1, leaves.empty(), ArrayBytes(below)});
    if (!nodes.back().is_leaf() && depth + 1 < max_depth) {
      AddChildren(below, depth + 1, max_depth, nodes);
    }
  }
}

}  // namespace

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

void CheckSharding(const Sharding& sharding) {
  CheckShape(sharding.mesh_shape, 1);
  const size_t axes = sharding.mesh_shape.size();
  const size_t devices = sharding.device_ids.size();
  if (sharding.axis_names.size() != axes ||
      (!sharding.axis_types.empty() && sharding.axis_types.size() != axes) ||
      (devices > 0 && std::cmp_not_equal(devices, Volume(sharding.mesh_shape)))) {
    Fail(ErrorCode::kCorrupt, "the parts of a mesh in it do not agree");
  }
  const auto are_names = [](const std::vector<std::string>& names) {
    return names.size() <= kMaxRank && std::ranges::all_of(names, IsUtf8);
  };
  if (!are_names(sharding.axis_names) || !are_names(sharding.axis_types) ||
      !are_names({sharding.device, sharding.memory_kind}) || sharding.spec.size() > kMaxRank ||
      !std::ranges::all_of(sharding.spec, are_names) || devices > kMaxDevices ||
      std::ranges::any_of(sharding.device_ids, [](int64_t id) { return id < 0; })) {
    Fail(ErrorCode::kCorrupt,
         "a sharding in it has too many axes or devices, a negative device or a name that is not "
         "UTF-8");
  }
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

std::vector<TreeNode> TreeNodes(std::span<const Leaf> leaves, size_t max_depth) {
  const auto root = std::ranges::find_if(leaves, &Path::empty, &Leaf::path);
  if (root != leaves.end()) return {{{root, 1}, 0, true, ArrayBytes({root, 1})}};
  std::vector<TreeNode> nodes;
  AddChildren(leaves, 0, max_depth, nodes);
  return nodes;
}

bool IsKnownArray(const Leaf& leaf) {
  return leaf.kind == LeafKind::kArray && (leaf.lost.empty() || leaf.array.zarr != ZarrArray{});
}

uint64_t ArrayBytes(std::span<const Leaf> leaves) {
  uint64_t bytes = 0;
  for (const Leaf& leaf : leaves) bytes += IsKnownArray(leaf) ? leaf.array.zarr.bytes() : 0;
  return bytes;
}

Leaf UnknownLeaves() { return {.path = {Key("<unknown leaves>")}, .kind = LeafKind::kArray}; }

}  // namespace shardkeep
