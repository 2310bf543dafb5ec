#include "formats/orbax/index/tree_index.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/orbax/index/ocdbt_keys.h"
#include "record/file_names.h"

namespace shardkeep {
namespace {

std::string JsonNumbers(const Dims& numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ","));
}

std::string JsonStrings(const std::vector<std::string>& texts, const std::string& prefix = "") {
  JsonText list;
  for (const std::string& text : texts) list.Add(JsonQuoted(prefix + text));
  return list.List();
}

std::string UrlSafeBase64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  std::string out;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    const std::string_view group = bytes.substr(i, 3);
    uint32_t bits = 0;
    for (size_t k = 0; k < group.size(); ++k) bits |= uint8_t(group[k]) << (16 - 8 * k);
    for (size_t k = 0; k < 4; ++k)
      out += k > group.size() ? '=' : kDigits[bits >> (18 - 6 * k) & 63];
  }
  return out;
}

// Python's text for the tuple of a path's keys.
std::string TupleText(const Path& path) {
  std::string text = "(";
  for (const Key& key : path) {
    const bool only_single =
        key.text().find('\'') != std::string::npos && key.text().find('"') == std::string::npos;
    const char quote = only_single ? '"' : '\'';
    text += &key == path.data() ? "" : ", ";
    text += quote;
    for (const char c : key.text()) {
      if (const size_t i = std::string_view("\t\n\r").find(c); i != std::string_view::npos) {
        text += {'\\', "tnr"[i]};
      } else if (static_cast<uint8_t>(c) < 0x20 || c == 0x7f) {
        text += fmt::format("\\x{:02x}", static_cast<int>(c));
      } else {
        if (c == quote || c == '\\') text += '\\';
        text += c;
      }
    }
    text += quote;
  }
  return text + (path.size() == 1 ? ",)" : ")");
}

// The devices from `next` on, nested from `axis` inward.
std::string DeviceMesh(const Sharding& sharding, size_t axis, size_t& next) {
  if (axis == sharding.mesh_shape.size()) {
    return fmt::format(R"({{"id":{}}})", sharding.device_ids[next++]);
  }
  JsonText list;
  for (int64_t i = 0; i < sharding.mesh_shape[axis]; ++i) {
    list.Add(DeviceMesh(sharding, axis + 1, next));
  }
  return list.List();
}

std::string ShardingJson(const Sharding& sharding) {
  JsonText fields;
  if (!sharding.device.empty()) {
    fields.Add("sharding_type", JsonQuoted("SingleDeviceSharding"));
    fields.Add("device_str", JsonQuoted(sharding.device));
    return fields.Object();
  }
  fields.Add("sharding_type", JsonQuoted("NamedSharding"));
  fields.Add("shape", JsonNumbers(sharding.mesh_shape));
  fields.Add("axis_names", JsonStrings(sharding.axis_names));
  if (!sharding.axis_types.empty()) {
    fields.Add("axis_types", JsonStrings(sharding.axis_types, "AxisType."));
  }
  JsonText spec;
  for (const std::vector<std::string>& axes : sharding.spec) {
    spec.Add(axes.empty() ? "null" : (axes.size() == 1 ? JsonQuoted(axes[0]) : JsonStrings(axes)));
  }
  fields.Add("partition_spec", spec.List());
  // Each array repeats the list, which Orbax needs only to restore with no target.
  constexpr size_t kMaxListedDevices = 256;
  if (size_t next = 0;
      !sharding.device_ids.empty() && sharding.device_ids.size() <= kMaxListedDevices) {
    fields.Add("device_mesh", fmt::format(R"({{"mesh":{}}})", DeviceMesh(sharding, 0, next)));
  }
  return fields.Object();
}

// A JSON file whose bulk is one object or list. Of a large tree these files take most of a save's
// memory, so each grows where it will stay, in room that costs nothing until it is filled.
class JsonFile {
 public:
  JsonFile(std::string_view head, size_t expected_bytes) : head_bytes_(head.size()) {
    text_.reserve(head.size() + expected_bytes);
    text_ += head;
  }

  bool empty() const { return text_.size() == head_bytes_; }

  void Add(std::string_view element) { text_.append(empty() ? "" : ",").append(element); }
  void Add(std::string_view key, std::string_view value) {
    Add(JsonQuoted(key));
    text_.append(":").append(value);
  }

  std::string Finish(std::string_view tail) { return std::move(text_ += tail); }

 private:
  size_t head_bytes_;
  std::string text_;
};

// Generous for any one of those files. One that has more is moved as it grows.
size_t ExpectedBytes(const Contents& tree) {
  constexpr size_t kBytesPerLeaf = 512;
  constexpr size_t kBytesPerKey = 32;
  size_t bytes = kBytesPerLeaf + tree.metadata.size();
  for (const Leaf& leaf : tree.leaves) {
    bytes += kBytesPerLeaf;
    for (const Key& key : leaf.path) bytes += kBytesPerKey + 2 * key.text().size();
  }
  return bytes;
}

// `_strings.json`, in which Orbax finds a string by using its name as a JSON Pointer.
class StringTree {
 public:
  // False if the name is no valid pointer, or if it or a part of it is taken. `value` is not
  // copied.
  bool Add(std::string_view name, std::string_view value) {
    value_bytes_ += name.size() + value.size();
    const size_t slash = name.find('/');
    std::string token;
    for (size_t i = 0; i < std::min(slash, name.size()); ++i) {
      const std::string_view pair = name.substr(i, 2);
      if (name[i] == '~' && pair != "~0" && pair != "~1") return false;
      token += pair == "~1" ? '/' : name[i];
      if (name[i] == '~') ++i;
    }
    if (values_.contains(token)) return false;
    if (slash != std::string_view::npos) return children_[token].Add(name.substr(slash + 1), value);
    return !children_.contains(token) && values_.emplace(token, value).second;
  }

  bool empty() const { return values_.empty() && children_.empty(); }

  std::string Text() const {
    std::string text;
    text.reserve(2 * value_bytes_);  // With room for escapes.
    AppendTo(text);
    return text;
  }

 private:
  void AppendTo(std::string& text) const {
    char separator = '{';
    const auto begin = [&](const std::string& key) {
      text += std::exchange(separator, ',');
      AppendJsonQuoted(text, key);
      text += ':';
    };
    for (const auto& [key, value] : values_) {
      begin(key);
      AppendJsonQuoted(text, value);
    }
    for (const auto& [key, child] : children_) {
      begin(key);
      child.AppendTo(text);
    }
    text += separator == '{' ? "{}" : "}";
  }

  size_t value_bytes_ = 0;
  std::map<std::string, std::string_view> values_;
  std::map<std::string, StringTree> children_;
};

std::string_view EmptyTypeName(ContainerKind kind) {
  switch (kind) {
    case ContainerKind::kDict:
    case ContainerKind::kOrderedDict:
      return "Dict";
    case ContainerKind::kList:
      return "List";
    case ContainerKind::kTuple:
      return "Tuple";
    default:
      return "None";
  }
}

struct ByKeyTexts {
  bool operator()(const Path* a, const Path* b) const {
    return std::ranges::lexicographical_compare(*a, *b, {}, &Key::text, &Key::text);
  }
};

class TreeIndexBuilder {
 public:
  TreeIndexBuilder(const Contents& tree, const TreeIndexOptions& options)
      : tree_(tree), options_(options), expected_bytes_(ExpectedBytes(tree)) {}

  void Add(const Leaf& leaf) {
    if (leaf.path.empty() && leaf.kind == LeafKind::kEmpty) return;
    // Keys such as 1 and "1" are the same to Orbax, which then has room for only one of them.
    if (!paths_.insert(&leaf.path).second) {
      RequireRecord(leaf);
      omits_leaves_ = true;
      return;
    }
    JsonText keys;
    for (const Key& key : leaf.path) {
      keys.Add(fmt::format(R"({{"key":{},"key_type":{}}})", JsonQuoted(key.text()),
                           key.type() == KeyType::kIndex ? 1 : 2));
    }
    leaves_.Add(TupleText(leaf.path),
                fmt::format(R"({{"key_metadata":{},"value_metadata":{{{}}}}})", keys.List(),
                            AddValue(leaf)));
  }

  std::vector<NamedBytes> Finish() {
    JsonText metadata;
    metadata.Add("use_ocdbt", options_.ocdbt ? "true" : "false");
    metadata.Add("use_zarr3", zarr3_ ? "true" : "false");
    metadata.Add("store_array_data_equal_to_fill_value", every_chunk_stored_ ? "true" : "false");
    metadata.Add("custom_metadata", tree_.metadata.empty() ? "null" : tree_.metadata);
    if (options_.recorded) metadata.Add("shardkeep", "1");
    if (omits_leaves_) metadata.Add("shardkeep_omits_leaves", "true");

    paths_.clear();
    std::vector<NamedBytes> files = options_.ocdbt ? StoreFiles() : ZarrFiles();
    files.push_back({std::string(orbax::kTreeMetadataName),
                     leaves_.Finish("}," + metadata.Object().substr(1))});
    if (!shardings_.empty())
      files.push_back({std::string(orbax::kShardingName), shardings_.Finish("}")});
    if (!strings_.empty()) files.push_back({std::string(orbax::kStringsName), strings_.Text()});
    if (!jax_arrays_.empty()) {
      files.push_back(
          {JoinPath(orbax::kArrayMetadataFolder, "process_0"), jax_arrays_.Finish("]}")});
    }
    return files;
  }

 private:
  std::vector<NamedBytes> StoreFiles() const {
    ocdbt::EncodedStore store = ocdbt::EncodeStore(OcdbtKeys(arrays_, tree_.files),
                                                   options_.nodes_path, tree_.committed_ns);
    std::vector<NamedBytes> files;
    if (!store.nodes.empty()) files.push_back({options_.nodes_path, std::move(store.nodes)});
    files.push_back({std::string(ocdbt::kManifestName), std::move(store.manifest)});
    return files;
  }

  std::vector<NamedBytes> ZarrFiles() const {
    std::vector<NamedBytes> files;
    files.reserve(arrays_.size());
    for (const auto& [prefix, array] : arrays_) {
      files.push_back(
          {prefix + std::string(MetadataKey(array->zarr.version)), ZarrMetadata(array->zarr)});
    }
    return files;
  }

  static std::string Fields(std::string_view type, bool has_data) {
    return fmt::format(R"("value_type":"{}","skip_deserialize":{})", type, !has_data);
  }

  void RequireRecord(const Leaf& leaf) const {
    if (options_.recorded) return;
    Fail(ErrorCode::kInvalid, "the files of current Orbax cannot express {}", Shown(leaf.path));
  }

  // Returns the fields of its `value_metadata`.
  std::string AddValue(const Leaf& leaf) {
    if (leaf.kind == LeafKind::kNone) return Fields("None", false);
    if (leaf.kind == LeafKind::kEmpty) return Fields(EmptyTypeName(leaf.empty.kind), false);
    if (!options_.recorded && (leaf.kind == LeafKind::kInteger || IsInMsgpack(tree_, leaf))) {
      return Fields(leaf.array.zarr.shape.empty() ? "scalar" : "np.ndarray", false);
    }

    constexpr size_t kMaxNameBytes = 60'000;  // OCDBT keys stop at 65,535.
    const std::string name = NameOf(leaf.path);
    if (IsUtf8(name) && name.size() <= kMaxNameBytes) {
      const bool nests_too_deep = std::ranges::count(name, '/') >= kMaxJsonDepth / 2;
      if (leaf.kind == LeafKind::kString && IsUtf8(leaf.text) && !nests_too_deep &&
          strings_.Add(name, leaf.text)) {
        return Fields("string", true);
      }
      const std::string prefix = name.empty() || name.ends_with('/') ? name : name + "/";
      if (leaf.kind == LeafKind::kArray && !arrays_.contains(prefix)) {
        AddKeys(prefix, leaf.array);
        return Fields(AddArrayType(name, leaf.array), true);
      }
    }
    RequireRecord(leaf);
    return Fields("None", false) + R"(,"shardkeep_only":true)";
  }

  std::string_view AddArrayType(const std::string& name, const Array& array) {
    if (array.form == ArrayForm::kNumpyScalar || array.form == ArrayForm::kPythonScalar) {
      return "scalar";
    }
    // With no sharding on record, Orbax could not restore a jax.Array without a target.
    const bool is_jax = array.form == ArrayForm::kJax && array.sharding;
    if (!is_jax && array.key_impl.empty()) return "np.ndarray";
    if (is_jax) {
      std::string& quoted = sharding_texts_[array.sharding.get()];
      if (quoted.empty()) quoted = JsonQuoted(ShardingJson(*array.sharding));
      shardings_.Add(UrlSafeBase64(name), quoted);
    }
    jax_arrays_.Add(
        fmt::format(R"({{"array_metadata":{{"param_name":{0},"write_shape":{1},"chunk_shape":{1},)"
                    R"("ext_metadata":{2}}}}})",
                    JsonQuoted(name), JsonNumbers(array.zarr.chunk_shape),
                    array.key_impl.empty()
                        ? "null"
                        : fmt::format(R"({{"random_key_impl":{}}})", JsonQuoted(array.key_impl))));
    return is_jax ? "jax.Array" : "np.ndarray";
  }

  void AddKeys(const std::string& prefix, const Array& array) {
    zarr3_ = array.zarr.version == 3;
    every_chunk_stored_ &= std::ssize(array.chunks) == array.zarr.grid().size();
    arrays_.emplace(prefix, &array);
  }

  const Contents& tree_;
  const TreeIndexOptions& options_;
  size_t expected_bytes_;
  JsonFile leaves_{R"({"tree_metadata":{)", expected_bytes_};
  JsonFile shardings_{"{", expected_bytes_};
  JsonFile jax_arrays_{R"({"array_metadatas":[)", expected_bytes_};
  StringTree strings_;
  ArraysByPrefix arrays_;
  std::set<const Path*, ByKeyTexts> paths_;
  std::unordered_map<const Sharding*, std::string> sharding_texts_;
  bool zarr3_ = true;
  bool every_chunk_stored_ = true;
  bool omits_leaves_ = false;
};

}  // namespace

std::vector<NamedBytes> OrbaxTreeIndex(const Contents& tree, const TreeIndexOptions& options) {
  TreeIndexBuilder builder(tree, options);
  for (const Leaf& leaf : tree.leaves) builder.Add(leaf);
  return builder.Finish();
}

bool IsInMsgpack(const Contents& tree, const Leaf& leaf) {
  if (leaf.kind != LeafKind::kArray) return false;
  // Orbax refuses to store an array without elements anywhere else.
  if (leaf.array.chunks.empty()) return leaf.array.zarr.bytes() == 0;
  return tree.files[leaf.array.chunks[0].file].path == orbax::kMsgpackName;
}

std::string OrbaxHandler(std::span<const Leaf> leaves) {
  const std::string package = "orbax.checkpoint._src.handlers.";
  if (leaves.size() == 1 && leaves[0].kind == LeafKind::kJson) {
    return package + "json_checkpoint_handler.JsonCheckpointHandler";
  }
  // The standard handler refuses strings, and a tree that is one bare leaf.
  const bool standard = std::ranges::none_of(
      leaves, [](const Leaf& leaf) { return leaf.kind == LeafKind::kString || leaf.path.empty(); });
  return package + (standard ? "standard_checkpoint_handler.StandardCheckpointHandler"
                             : "pytree_checkpoint_handler.PyTreeCheckpointHandler");
}

}  // namespace shardkeep
