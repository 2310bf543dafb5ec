#include "array/zarr.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <charconv>

#include "array/fill_value.h"
#include "array/zarr_names.h"
#include "base/error.h"
#include "base/json.h"

namespace shardkeep {
namespace {

std::string JoinedDims(const Dims& dims, char separator = ',') {
  std::string text;
  for (const int64_t each : dims) {
    if (!text.empty()) text += separator;
    text += fmt::format_int(each).c_str();
  }
  return text;
}

std::string_view CodecName(const Codec& codec) {
  return kZarrCodecNames[static_cast<size_t>(codec.kind)];
}

std::string Version2DType(DType dtype) {
  for (const auto& [each, code] : kZarr2TypeCodes) {
    if (each == dtype) return fmt::format("{}{}", ItemSize(dtype) == 1 ? '|' : '<', code);
  }
  return std::string(NameOf(dtype));
}

std::string Version2Compressor(const Codecs& codecs) {
  if (codecs.empty()) return "null";
  const Codec& codec = codecs.front();
  SK_CHECK(codecs.size() == 1 && codec.kind != Codec::Kind::kCrc32c);
  if (codec.kind != Codec::Kind::kBlosc) {
    return fmt::format(R"({{"id":"{}","level":{}}})", CodecName(codec), codec.level);
  }
  return fmt::format(R"({{"id":"blosc","cname":{},"clevel":{},"shuffle":{},"blocksize":{}}})",
                     JsonQuoted(codec.compressor), codec.level, static_cast<int>(codec.shuffle),
                     codec.block_bytes);
}

std::string Version2Metadata(const ZarrArray& array) {
  SK_CHECK(!array.inner && !array.keys_start_with_c);
  return fmt::format(
      R"({{"zarr_format":2,"shape":[{}],"chunks":[{}],"dtype":"{}","order":"C","filters":null,)"
      R"("fill_value":{},"compressor":{},"dimension_separator":"{}"}})",
      JoinedDims(array.shape), JoinedDims(array.chunk_shape), Version2DType(array.dtype),
      array.fill ? FillValueText(*array.fill, array.dtype) : "null",
      Version2Compressor(array.codecs), array.separator);
}

constexpr std::string_view kBytesCodecText =
    R"({"name":"bytes","configuration":{"endian":"little"}})";
constexpr std::string_view kCrcCodecText = R"(,{"name":"crc32c"})";

std::string Version3Configuration(const Codec& codec, DType dtype) {
  if (codec.kind != Codec::Kind::kBlosc) {
    return fmt::format(R"("level":{}{})", codec.level,
                       codec.kind == Codec::Kind::kZstd ? R"(,"checksum":false)" : "");
  }
  return fmt::format(R"("cname":{},"clevel":{},"shuffle":"{}","typesize":{},"blocksize":{})",
                     JsonQuoted(codec.compressor), codec.level,
                     kZarrShuffleNames[static_cast<size_t>(codec.shuffle)], ItemSize(dtype),
                     codec.block_bytes);
}

std::string Version3Codecs(const ZarrArray& array) {
  std::string text(ItemSize(array.dtype) == 1 ? R"({"name":"bytes"})" : kBytesCodecText);
  for (const Codec& codec : array.codecs) {
    if (codec.kind == Codec::Kind::kCrc32c) {
      text += kCrcCodecText;
    } else {
      text += fmt::format(R"(,{{"name":"{}","configuration":{{{}}}}})", CodecName(codec),
                          Version3Configuration(codec, array.dtype));
    }
  }
  if (!array.inner) return text;
  return fmt::format(
      R"({{"name":"sharding_indexed","configuration":{{"chunk_shape":[{}],"codecs":[{}],)"
      R"("index_codecs":[{}{}]{}}}}})",
      JoinedDims(array.inner->shape), text, kBytesCodecText,
      array.inner->index_has_crc ? kCrcCodecText : "",
      array.inner->index_at_start ? R"(,"index_location":"start")" : "");
}

std::string Version3KeyEncoding(const ZarrArray& array) {
  if (array.keys_start_with_c && array.separator == '/') return R"({"name":"default"})";
  return fmt::format(R"({{"name":"{}","configuration":{{"separator":"{}"}}}})",
                     array.keys_start_with_c ? "default" : "v2", array.separator);
}

std::string Version3Metadata(const ZarrArray& array) {
  return fmt::format(
      FMT_COMPILE(R"({{"zarr_format":3,"node_type":"array","shape":[{}],"data_type":"{}",)"
                  R"("fill_value":{},"chunk_grid":{{"name":"regular","configuration":)"
                  R"({{"chunk_shape":[{}]}}}},"chunk_key_encoding":{},"codecs":[{}]}})"),
      JoinedDims(array.shape), NameOf(array.dtype),
      array.fill ? FillValueText(*array.fill, array.dtype) : std::string(ZeroFillText(array.dtype)),
      JoinedDims(array.chunk_shape), Version3KeyEncoding(array), Version3Codecs(array));
}

bool ConsumeChar(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

// Takes a number below `count` from the front of `text`, spelled only as ChunkKey spells it.
std::optional<int64_t> ConsumeIndex(std::string_view& text, int64_t count) {
  uint64_t index = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  const size_t digits = stop - text.data();
  if (error != std::errc() || index >= static_cast<uint64_t>(count)) return std::nullopt;
  if (digits > 1 && text.front() == '0') return std::nullopt;
  text.remove_prefix(digits);
  return static_cast<int64_t>(index);
}

}  // namespace

ZarrArray AsZarr2(ZarrArray array) {
  std::erase_if(array.codecs,
                [](const Codec& codec) { return codec.kind == Codec::Kind::kCrc32c; });
  array.version = 2;
  array.separator = '.';
  array.keys_start_with_c = false;
  return array;
}

std::string_view MetadataKey(int version) { return version == 2 ? ".zarray" : "zarr.json"; }

std::string ZarrMetadata(const ZarrArray& array) {
  return array.version == 2 ? Version2Metadata(array) : Version3Metadata(array);
}

std::string ChunkKey(const ZarrArray& array, const Dims& position) {
  if (position.empty()) return array.keys_start_with_c ? "c" : "0";
  std::string key;
  if (array.keys_start_with_c) key = {'c', array.separator};
  key += JoinedDims(position, array.separator);
  return key;
}

std::optional<int64_t> ParseChunkKey(const ZarrArray& array, const Grid& grid,
                                     std::string_view key) {
  const Dims& counts = grid.counts();
  if (counts.empty()) return key == ChunkKey(array, {}) ? std::optional<int64_t>(0) : std::nullopt;
  if (array.keys_start_with_c && !ConsumeChar(key, 'c')) return std::nullopt;
  int64_t index = 0;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    if ((axis > 0 || array.keys_start_with_c) && !ConsumeChar(key, array.separator)) {
      return std::nullopt;
    }
    const std::optional<int64_t> position = ConsumeIndex(key, counts[axis]);
    if (!position) return std::nullopt;
    index = index * counts[axis] + *position;
  }
  return key.empty() ? std::optional(index) : std::nullopt;
}

}  // namespace shardkeep
