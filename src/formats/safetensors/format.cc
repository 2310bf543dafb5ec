#include "formats/safetensors/format.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/json.h"
#include "base/json_cursor.h"
#include "base/text.h"
#include "store/location.h"

namespace shardkeep::safetensors {
namespace {

using TypeName = std::pair<std::string_view, DType>;

constexpr std::array<TypeName, 19> kTypes = {{
    {"BOOL", DType::kBool},
    {"U8", DType::kUint8},
    {"U16", DType::kUint16},
    {"U32", DType::kUint32},
    {"U64", DType::kUint64},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"F8_E4M3", DType::kFloat8E4m3fn},
    {"F8_E4M3FNUZ", DType::kFloat8E4m3fnuz},
    {"F8_E5M2", DType::kFloat8E5m2},
    {"F8_E5M2FNUZ", DType::kFloat8E5m2fnuz},
    {"F8_E8M0", DType::kFloat8E8m0fnu},
    {"BF16", DType::kBfloat16},
    {"F16", DType::kFloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"C64", DType::kComplex64},
}};

Dims Integers(JsonCursor& in, size_t most) {
  Dims numbers;
  in.Array([&] {
    if (numbers.size() == most) Fail(ErrorCode::kCorrupt, "a list has more than {} numbers", most);
    numbers.push_back(in.Integer());
  });
  return numbers;
}

Tensor ParseTensor(std::string name, JsonCursor& in) {
  Tensor tensor{.name = std::move(name)};
  std::optional<Dims> shape;
  Dims offsets;
  in.Object([&](std::string_view field) {
    if (field == "dtype") {
      tensor.type = in.String();
    } else if (field == "shape") {
      shape = Integers(in, kMaxRank);
    } else if (field == "data_offsets") {
      offsets = Integers(in, 2);
    } else {
      in.Skip();
    }
  });
  if (tensor.type.empty() || !shape || offsets.size() != 2) {
    Fail(ErrorCode::kCorrupt, "it needs a dtype, a shape and two data_offsets");
  }
  if (offsets[0] < 0 || offsets[1] < offsets[0]) {
    Fail(ErrorCode::kCorrupt, "[{}, {}) is not a range of bytes", offsets[0], offsets[1]);
  }
  tensor.shape = std::move(*shape);
  tensor.begin = offsets[0];
  tensor.end = offsets[1];
  const std::optional<DType> dtype = DTypeOf(tensor.type);
  CheckShape(tensor.shape, dtype ? ItemSize(*dtype) : 1);
  if (dtype && tensor.end - tensor.begin != Volume(tensor.shape) * ItemSize(*dtype)) {
    Fail(ErrorCode::kCorrupt, "it has {} bytes, but {} {} needs {}", tensor.end - tensor.begin,
         tensor.type, ShapeText(tensor.shape), Volume(tensor.shape) * ItemSize(*dtype));
  }
  return tensor;
}

void CheckNoOverlap(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> ordered;
  for (const Tensor& tensor : tensors) {
    if (tensor.end > tensor.begin) ordered.push_back(&tensor);
  }
  std::ranges::sort(ordered, {}, &Tensor::begin);
  for (size_t i = 1; i < ordered.size(); ++i) {
    if (ordered[i]->begin >= ordered[i - 1]->end) continue;
    Fail(ErrorCode::kCorrupt, "the bytes of {} and {} overlap", Printable(ordered[i - 1]->name),
         Printable(ordered[i]->name));
  }
}

void Admit(std::string_view name, std::unordered_set<std::string>& names) {
  if (!names.emplace(name).second) {
    Fail(ErrorCode::kCorrupt, "it lists {} twice", Printable(name));
  }
  if (names.size() > kMaxTensors) {
    Fail(ErrorCode::kCorrupt, "it lists more tensors than the limit of {}", kMaxTensors);
  }
}

// Python writes a lone surrogate as an escape that a strict reader refuses.
bool IsStrictString(std::string_view json) {
  return json.starts_with('"') && IsUtf8(JsonCursor(json).String());
}

// Each key, and its value as JSON.
using Members = std::vector<std::pair<std::string, std::string>>;

Members MembersOf(const std::string& metadata) {
  Members members;
  if (metadata.empty()) return members;
  JsonCursor in(metadata);
  if (in.Peek() != '{') return {{"metadata", JsonQuoted(metadata)}};
  in.Object([&](std::string_view key) { members.emplace_back(key, in.Skip()); });
  return members;
}

JsonText AsStrings(const std::string& metadata) {
  JsonText fields;
  for (const auto& [key, value] : MembersOf(metadata)) {
    fields.Add(key, IsStrictString(value) ? value : JsonQuoted(value));
  }
  return fields;
}

}  // namespace

std::optional<DType> DTypeOf(std::string_view type) {
  const auto* found = std::ranges::find(kTypes, type, &TypeName::first);
  return found != kTypes.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<std::string_view> TypeOf(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &TypeName::second);
  return found != kTypes.end() ? std::optional(found->first) : std::nullopt;
}

Header ParseHeader(std::string_view json) {
  Header header;
  std::unordered_set<std::string> names;
  JsonCursor in(json);
  in.Object([&](std::string_view name) {
    Admit(name, names);
    try {
      if (name != kMetadataKey) return header.tensors.push_back(ParseTensor(std::string(name), in));
      if (in.Null()) return;
      JsonText fields;
      in.Object([&](std::string_view key) { fields.Add(key, JsonQuoted(in.String())); });
      if (!fields.empty()) header.metadata = fields.Object();
    } catch (const Error& error) {
      throw Explained(error, fmt::format("in the entry {}, ", Printable(name)));
    }
  });
  in.ExpectEnd();
  CheckNoOverlap(header.tensors);
  return header;
}

std::string EncodeHeader(const Header& header) {
  JsonText entries;
  if (const JsonText fields = AsStrings(header.metadata); !fields.empty()) {
    entries.Add(kMetadataKey, fields.Object());
  }
  for (const Tensor& tensor : header.tensors) {
    JsonText shape;
    for (const int64_t extent : tensor.shape) shape.Add(std::to_string(extent));
    entries.Add(tensor.name, fmt::format(R"({{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                                         tensor.type, shape.List(), tensor.begin, tensor.end));
  }
  std::string json = entries.Object();
  json.resize(RoundUp(json.size(), kLengthBytes), ' ');
  ByteWriter out;
  out.U64(json.size());
  out.Raw(json);
  return out.Take();
}

std::string MergedMetadata(const std::string& base, const std::string& over) {
  if (over.empty()) return base;
  const Members newer = MembersOf(over);
  JsonText fields;
  for (const auto& [key, value] : MembersOf(base)) {
    if (std::ranges::count(newer, key, &Members::value_type::first) == 0) fields.Add(key, value);
  }
  for (const auto& [key, value] : newer) fields.Add(key, value);
  return fields.Object();
}

std::string WithFormatEntry(const std::string& metadata) {
  JsonText entries;
  entries.Add("format", JsonQuoted("pt"));
  for (const auto& [key, value] : MembersOf(metadata)) {
    if (key != "format") continue;
    for (const std::string_view known : {"pt", "flax", "tf", "mlx", "np"}) {
      if (value == JsonQuoted(known)) return metadata;
    }
    entries.Add("source_format", value);
  }
  return MergedMetadata(metadata, entries.Object());
}

WeightMap ParseIndex(std::string_view json) {
  WeightMap weights;
  std::unordered_set<std::string> names;
  JsonCursor in(json);
  in.Object([&](std::string_view field) {
    if (field != "weight_map") return void(in.Skip());
    in.Object([&](std::string_view name) {
      Admit(name, names);
      const std::string& file = weights.emplace_back(name, in.String()).second;
      if (StaysInside(file)) return;
      Fail(ErrorCode::kCorrupt, "it puts {} in \"{}\", which is outside its folder",
           Printable(name), Printable(file));
    });
  });
  in.ExpectEnd();
  if (weights.empty()) Fail(ErrorCode::kCorrupt, "it has no weight_map, or an empty one");
  return weights;
}

std::string EncodeIndex(const WeightMap& weights, uint64_t tensor_bytes) {
  std::string lines;
  for (const auto& [name, file] : weights) {
    lines +=
        fmt::format("{}\n    {}: {}", lines.empty() ? "" : ",", JsonQuoted(name), JsonQuoted(file));
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n",
      tensor_bytes, lines);
}

bool IsIndexName(std::string_view name, std::string_view suffix) {
  const size_t at = name.find(fmt::format("{}.", suffix));
  return name.ends_with(".json") && name.find(".index.", at) != std::string_view::npos;
}

std::string ShardName(std::string_view stem, size_t number, size_t count) {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, number + 1, count, kSuffix);
}

bool IsShardName(std::string_view name, std::string_view suffix) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (!name.ends_with(suffix) || of == 0 || of == std::string_view::npos) return false;
  const size_t before = name.find_last_not_of(kDigits, of - 1);
  const size_t after = name.find_first_not_of(kDigits, of + kOf.size());
  return before != std::string_view::npos && before + 1 < of && after > of + kOf.size() &&
         name[after] == '.' && std::string_view("-_.").find(name[before]) != std::string_view::npos;
}

bool StartsLikeFile(std::string_view start, uint64_t size) {
  return start.size() > kLengthBytes && start[kLengthBytes] == '{' &&
         ByteReader(start).U64() <= std::min(size - kLengthBytes, kMaxHeaderBytes);
}

}  // namespace shardkeep::safetensors
