#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>

#include "array/fill_value.h"
#include "array/zarr.h"
#include "array/zarr_names.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// A bound on metadata from outside. The arrays that we write have a compressor and a CRC at most.
constexpr size_t kMaxCodecs = 8;

[[noreturn]] void FailUnsupported(std::string_view what, std::string_view value) {
  Fail(ErrorCode::kCorrupt, "its {} \"{}\" is not supported", what, Printable(value.substr(0, 80)));
}

[[noreturn]] void FailField(std::string_view key, std::string_view expected) {
  Fail(ErrorCode::kCorrupt, "its \"{}\" is missing or is not {}", key, expected);
}

// Null if `object` lacks the key or is no object.
const Json& Member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string_view TextMember(const Json& object, std::string_view key,
                            std::optional<std::string_view> otherwise = std::nullopt) {
  const Json& value = Member(object, key);
  if (value.is_null() && otherwise) return *otherwise;
  if (!value.is_string()) FailField(key, "a string");
  return value.get_ref<const std::string&>();
}

// 0 if it is absent.
int IntMember(const Json& object, std::string_view key) {
  const Json& value = Member(object, key);
  if (value.is_null()) return 0;
  if (!value.is_number_integer() || std::abs(value.get<double>()) > INT32_MAX) {
    FailField(key, "a small integer");
  }
  return value.get<int>();
}

std::span<const Json> ListMember(const Json& object, std::string_view key) {
  const Json& value = Member(object, key);
  if (!value.is_array()) FailField(key, "a list");
  return value.get_ref<const Json::array_t&>();
}

Dims ShapeMember(const Json& object, std::string_view key, DType dtype) {
  Dims shape;
  for (const Json& extent : ListMember(object, key)) {
    if (!extent.is_number_unsigned() || extent.get<uint64_t>() > INT64_MAX) {
      FailField(key, "a list of sizes");
    }
    shape.push_back(extent.get<int64_t>());
  }
  CheckShape(shape, ItemSize(dtype));
  return shape;
}

Dims ChunkShapeMember(const Json& object, std::string_view key, const ZarrArray& array) {
  Dims shape = ShapeMember(object, key, array.dtype);
  if (shape.size() != array.shape.size() || Volume(shape) == 0) {
    Fail(ErrorCode::kCorrupt, "its chunks of shape {} cannot make up the shape {}",
         ShapeText(shape), ShapeText(array.shape));
  }
  return shape;
}

char SeparatorMember(const Json& object, std::string_view key, std::string_view otherwise) {
  const std::string_view separator = TextMember(object, key, otherwise);
  if (separator != "." && separator != "/") FailUnsupported("separator", separator);
  return separator.front();
}

void RequireNone(const Json& object, std::string_view key) {
  if (!Member(object, key).empty()) {
    Fail(ErrorCode::kCorrupt, "it has {}, which are not supported", key);
  }
}

template <typename Enum>
Enum EnumNamed(std::span<const std::string_view> names, std::string_view name,
               std::string_view what) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) FailUnsupported(what, name);
  return static_cast<Enum>(found - names.begin());
}

Codec::Shuffle ParseShuffle(const Json& settings) {
  if (Member(settings, "shuffle").is_string()) {
    return EnumNamed<Codec::Shuffle>(kZarrShuffleNames, TextMember(settings, "shuffle"), "shuffle");
  }
  // -1 leaves the choice to the writer, and each chunk records it.
  return static_cast<Codec::Shuffle>(std::clamp(IntMember(settings, "shuffle"), 0, 2));
}

Codec ParseCodec(std::string_view name, const Json& settings) {
  // The decoder tells the two wrappers of deflate apart by itself.
  if (name == "zlib") name = "gzip";
  Codec codec{.kind = EnumNamed<Codec::Kind>(kZarrCodecNames, name, "codec")};
  if (codec.kind == Codec::Kind::kBlosc) {
    codec.level = IntMember(settings, "clevel");
    codec.compressor = TextMember(settings, "cname", "lz4");
    codec.shuffle = ParseShuffle(settings);
    codec.block_bytes = std::max(IntMember(settings, "blocksize"), 0);
  } else if (codec.kind != Codec::Kind::kCrc32c) {
    codec.level = IntMember(settings, "level");
  }
  return codec;
}

DType ParseDType(std::string_view name) {
  const std::optional<DType> dtype = DTypeNamed(name);
  if (!dtype) FailUnsupported("data type", name);
  return *dtype;
}

DType ParseVersion2DType(std::string_view name) {
  for (const auto& [dtype, code] : kZarr2TypeCodes) {
    if (name.size() != code.size() + 1 || !name.ends_with(code)) continue;
    const char order = name.front();
    if (order == '<' || (ItemSize(dtype) == 1 && (order == '|' || order == '>'))) return dtype;
    FailUnsupported("byte order in", name);
  }
  return ParseDType(name);
}

ZarrArray ParseVersion2(const Json& root) {
  ZarrArray array{.version = 2, .keys_start_with_c = false};
  array.dtype = ParseVersion2DType(TextMember(root, "dtype"));
  array.shape = ShapeMember(root, "shape", array.dtype);
  array.chunk_shape = ChunkShapeMember(root, "chunks", array);
  array.separator = SeparatorMember(root, "dimension_separator", ".");
  if (const std::string_view order = TextMember(root, "order"); order != "C") {
    FailUnsupported("order", order);
  }
  RequireNone(root, "filters");
  if (!root.contains("compressor")) FailField("compressor", "an object or null");
  if (const Json& compressor = Member(root, "compressor"); !compressor.is_null()) {
    array.codecs = {ParseCodec(TextMember(compressor, "id"), compressor)};
    if (array.codecs[0].kind == Codec::Kind::kCrc32c) FailUnsupported("compressor", "crc32c");
  }
  if (const Json& fill = Member(root, "fill_value"); !fill.is_null()) {
    array.fill = ParseFillValue(fill, array.dtype);
  }
  return array;
}

// Version 3 names a part with {"name": ..., "configuration": ...}, or with a bare string.
std::string_view PartName(const Json& part) {
  return part.is_string() ? part.get_ref<const std::string&>() : TextMember(part, "name");
}

const Json& SettingsOf(const Json& part) { return Member(part, "configuration"); }

// The codecs that follow "bytes".
Codecs ParseCodecChain(std::span<const Json> chain, size_t item_size) {
  if (chain.empty() || chain.size() > kMaxCodecs) {
    Fail(ErrorCode::kCorrupt, "it has {} codecs, and 1 to {} are supported", chain.size(),
         kMaxCodecs);
  }
  if (PartName(chain[0]) != "bytes") FailUnsupported("first codec", PartName(chain[0]));
  const std::string_view endian = TextMember(SettingsOf(chain[0]), "endian", "little");
  if (endian != "little" && item_size > 1) FailUnsupported("byte order", endian);
  Codecs codecs;
  bool compressed = false;
  for (const Json& part : chain.subspan(1)) {
    codecs.push_back(ParseCodec(PartName(part), SettingsOf(part)));
    if (codecs.back().kind != Codec::Kind::kCrc32c && std::exchange(compressed, true)) {
      FailUnsupported("second compressor", PartName(part));
    }
  }
  return codecs;
}

InnerChunks ParseInnerChunks(const Json& settings, const ZarrArray& array) {
  InnerChunks inner{.shape = ChunkShapeMember(settings, "chunk_shape", array)};
  for (size_t axis = 0; axis < inner.shape.size(); ++axis) {
    if (array.chunk_shape[axis] % inner.shape[axis] != 0) {
      Fail(ErrorCode::kCorrupt, "its inner chunks of shape {} do not divide the chunk shape {}",
           ShapeText(inner.shape), ShapeText(array.chunk_shape));
    }
  }
  const Codecs index_codecs =
      ParseCodecChain(ListMember(settings, "index_codecs"), sizeof(uint64_t));
  inner.index_has_crc = !index_codecs.empty();
  if (inner.index_has_crc && index_codecs != Codecs{{.kind = Codec::Kind::kCrc32c}}) {
    Fail(ErrorCode::kCorrupt, "its index_codecs are not supported");
  }
  const std::string_view location = TextMember(settings, "index_location", "end");
  if (location != "start" && location != "end") FailUnsupported("index_location", location);
  inner.index_at_start = location == "start";
  return inner;
}

void ParseKeyEncoding(const Json& encoding, ZarrArray& array) {
  if (encoding.is_null()) FailField("chunk_key_encoding", "an object");
  const std::string_view name = PartName(encoding);
  if (name != "default" && name != "v2") FailUnsupported("chunk_key_encoding", name);
  array.keys_start_with_c = name == "default";
  array.separator =
      SeparatorMember(SettingsOf(encoding), "separator", array.keys_start_with_c ? "/" : ".");
}

ZarrArray ParseVersion3(const Json& root) {
  if (const std::string_view type = TextMember(root, "node_type"); type != "array") {
    FailUnsupported("node_type", type);
  }
  RequireNone(root, "storage_transformers");
  ZarrArray array;
  array.dtype = ParseDType(TextMember(root, "data_type"));
  array.shape = ShapeMember(root, "shape", array.dtype);
  const Json& grid = Member(root, "chunk_grid");
  if (!grid.is_object()) FailField("chunk_grid", "an object");
  if (PartName(grid) != "regular") FailUnsupported("chunk_grid", PartName(grid));
  array.chunk_shape = ChunkShapeMember(SettingsOf(grid), "chunk_shape", array);
  ParseKeyEncoding(Member(root, "chunk_key_encoding"), array);
  array.fill = ParseFillValue(Member(root, "fill_value"), array.dtype);

  std::span<const Json> chain = ListMember(root, "codecs");
  if (!chain.empty() && PartName(chain[0]) == "sharding_indexed") {
    if (chain.size() > 1) FailUnsupported("codec after sharding_indexed", PartName(chain[1]));
    array.inner = ParseInnerChunks(SettingsOf(chain[0]), array);
    chain = ListMember(SettingsOf(chain[0]), "codecs");
  }
  array.codecs = ParseCodecChain(chain, ItemSize(array.dtype));
  return array;
}

}  // namespace

ZarrArray ParseZarrMetadata(std::string_view json) {
  const Json root = ParseJson(json);
  const int version = IntMember(root, "zarr_format");
  if (version != 2 && version != 3) FailField("zarr_format", "2 or 3");
  return version == 2 ? ParseVersion2(root) : ParseVersion3(root);
}

}  // namespace shardkeep
