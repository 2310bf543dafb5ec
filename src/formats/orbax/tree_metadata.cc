#include "formats/orbax/tree_metadata.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_cursor.h"

namespace shardkeep::orbax {
namespace {

// Orbax's `key_type` for a position in a list or a tuple.
constexpr int64_t kSequenceKey = 1;

Key ParseKey(JsonCursor& in) {
  std::optional<std::string> text;
  bool is_index = false;
  in.Object([&](std::string_view field) {
    if (field == "key") {
      text = in.Peek() == '"' ? in.String() : std::to_string(in.Integer());
    } else if (field != "key_type") {
      in.Skip();
    } else if (in.Integer() == kSequenceKey) {
      is_index = true;
    }
  });
  if (!text) Fail(ErrorCode::kCorrupt, "one of its keys has no text");
  return is_index ? Key(*text, KeyType::kIndex, {ContainerKind::kList}) : Key(*text);
}

// True if `type` is that of a leaf which has no data.
bool SetDataless(std::string_view type, Leaf& leaf) {
  if (type == "None" || type == "NamedTuple") {
    leaf.kind = LeafKind::kNone;
  } else if (type == "Dict" || type == "List" || type == "Tuple") {
    leaf.kind = LeafKind::kEmpty;
    if (type == "List") leaf.empty.kind = ContainerKind::kList;
    if (type == "Tuple") leaf.empty.kind = ContainerKind::kTuple;
  } else {
    return false;
  }
  return true;
}

void ParseValue(JsonCursor& in, Slot& slot) {
  std::string type;
  bool in_msgpack = false;
  bool only_in_record = false;
  in.Object([&](std::string_view field) {
    if (field == "value_type") {
      type = in.String();
    } else if (field == "skip_deserialize") {
      in_msgpack = in.Boolean();
    } else if (field == "shardkeep_only") {
      only_in_record = in.Boolean();
    } else {
      in.Skip();
    }
  });
  Leaf& leaf = slot.leaf;
  if (only_in_record) leaf.lost = "only the record can describe such a leaf, and that is gone";
  if (SetDataless(type, leaf)) return;
  leaf.kind = type == "string" ? LeafKind::kString : LeafKind::kArray;
  if (type == "jax.Array") leaf.array.form = ArrayForm::kJax;
  if (type == "scalar") leaf.array.form = ArrayForm::kPythonScalar;
  if (in_msgpack) {
    slot.source = Source::kMsgpack;
  } else if (type == "string") {
    slot.source = Source::kString;
  } else {
    const bool known = type == "np.ndarray" || leaf.array.form != ArrayForm::kNumpy;
    slot.source = known ? Source::kArray : Source::kEither;
  }
}

Slot ParseEntry(JsonCursor& in, const Path& before) {
  Slot slot;
  Path& path = slot.leaf.path;
  path.reserve(before.size());
  bool has_keys = false;
  bool has_value = false;
  in.Object([&](std::string_view field) {
    if (field == "key_metadata") {
      has_keys = true;
      in.Array([&] {
        path.push_back(ParseKey(in));
        if (path.size() > kMaxTreeDepth) AdmitLeaf(path);
      });
    } else if (field == "value_metadata") {
      has_value = true;
      ParseValue(in, slot);
    } else {
      in.Skip();
    }
  });
  if (!has_keys || !has_value) Fail(ErrorCode::kCorrupt, "one of its leaves lacks a field");
  AdmitLeaf(path, before);
  return slot;
}

// The strings in Python's text for a tuple of them. Nothing for any other text, or one with
// escapes.
std::optional<std::vector<std::string_view>> StringsOfTuple(std::string_view text) {
  if (!text.starts_with('(') || text.find('\\') != std::string_view::npos) return std::nullopt;
  std::vector<std::string_view> strings;
  text.remove_prefix(1);
  while (text.starts_with('\'') || text.starts_with('"')) {
    const size_t end = text.find(text[0], 1);
    if (end == std::string_view::npos) return std::nullopt;
    strings.push_back(text.substr(1, end - 1));
    text.remove_prefix(std::min(text.find_first_not_of(", ", end + 1), text.size()));
  }
  if (text != ")") return std::nullopt;
  return strings;
}

void AddEntry(std::string_view outer_key, Slot slot, TreeMetadata& out) {
  const Path& path = slot.leaf.path;
  const auto texts = StringsOfTuple(outer_key);
  if (texts && texts->size() <= kMaxTreeDepth &&
      !std::ranges::equal(*texts, path, {}, {}, &Key::text)) {
    Path other = path;
    other.resize(texts->size(), Key(""));
    for (size_t i = 0; i < other.size(); ++i) {
      other[i] = Key(std::string((*texts)[i]), other[i].type(), other[i].parent());
    }
    out.disputed.emplace_back(out.slots.size(), std::move(other));
  }
  out.slots.push_back(std::move(slot));
}

std::optional<bool> ParseFlag(JsonCursor& in) {
  if (in.Null()) return std::nullopt;
  return in.Boolean();
}

}  // namespace

void ParseTreeMetadata(std::string_view json, TreeMetadata& out) {
  JsonCursor in(json);
  const Path root;
  bool has_tree = false;
  in.Object([&](std::string_view field) {
    if (field == "tree_metadata") {
      has_tree = true;
      in.Object([&](std::string_view key) {
        const Path& before = out.slots.empty() ? root : out.slots.back().leaf.path;
        AddEntry(key, ParseEntry(in, before), out);
      });
    } else if (field == "use_ocdbt") {
      out.use_ocdbt = ParseFlag(in);
    } else if (field == "use_zarr3") {
      out.use_zarr3 = ParseFlag(in);
    } else if (field == "store_array_data_equal_to_fill_value") {
      out.every_chunk_stored = ParseFlag(in);
    } else if (field == "custom_metadata") {
      out.custom = OptionalJson(in);
    } else if (field == "shardkeep_omits_leaves") {
      out.omits_leaves = in.Boolean();
    } else {
      out.is_ours |= field == "shardkeep";
      in.Skip();
    }
  });
  in.ExpectEnd();
  if (!has_tree) Fail(ErrorCode::kCorrupt, "it has no field tree_metadata");
}

}  // namespace shardkeep::orbax
