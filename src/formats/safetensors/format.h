// Parses and encodes the safetensors format with no I/O, for the code that opens or exports such
// files. A file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes.
// A sharded model is several such files and an index in JSON.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "array/box.h"
#include "array/dtype.h"
#include "base/bytes.h"

namespace shardkeep::safetensors {

inline constexpr std::string_view kSuffix = ".safetensors";
inline constexpr std::string_view kIndexSuffix = ".index.json";  // After the model's file name.
inline constexpr std::string_view kMetadataKey = "__metadata__";
inline constexpr uint64_t kLengthBytes = 8;
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As the safetensors library has it.
inline constexpr size_t kMaxTensors = size_t{1} << 20;
// What a shard costs a Budget, for the requests that it takes even if it is missing. That allows an
// index some 30,000.
inline constexpr uint64_t kShardCost = 16 * kKiB;

struct Tensor {
  std::string name;
  std::string type;  // "BF16".
  Dims shape;
  uint64_t begin = 0;  // From the end of the header.
  uint64_t end = 0;
};

struct Header {
  std::vector<Tensor> tensors;
  std::string metadata;  // A JSON object, or empty.
};

// Nothing for a type that is unknown, or that packs several elements into a byte.
std::optional<DType> DTypeOf(std::string_view type);
std::optional<std::string_view> TypeOf(DType dtype);

// kCorrupt for bad JSON, a repeated name, a size that does not fit its shape, or an overlap.
Header ParseHeader(std::string_view json);

// All that comes before the tensors, padded to a multiple of 8 bytes. Values of the metadata that
// are not strings become their JSON text, since the format has only strings.
std::string EncodeHeader(const Header& header);

// The members of two JSON objects, where those of `over` replace those of `base`. An empty text has
// none, and any other value counts as the member "metadata".
std::string MergedMetadata(const std::string& base, const std::string& over);

// `metadata` with the "format" that Transformers' loaders insist on. That is "pt", unless it has
// one that names a framework already. Any other moves to "source_format".
std::string WithFormatEntry(const std::string& metadata);

// Each tensor's name, and the file that has it, relative to the index.
using WeightMap = std::vector<std::pair<std::string, std::string>>;

// kCorrupt for bad JSON, a repeated name, or a file outside the index's folder.
WeightMap ParseIndex(std::string_view json);
std::string EncodeIndex(const WeightMap& weights, uint64_t tensor_bytes);

// These know every spelling of a variant, such as model.safetensors.index.fp16.json and
// model-00001-of-00002.fp16.safetensors. Flax's models are sharded alike, with another `suffix`.
bool IsIndexName(std::string_view name, std::string_view suffix = kSuffix);
bool IsShardName(std::string_view name, std::string_view suffix = kSuffix);
// "model-00001-of-00003.safetensors", for the stem "model" and the number 0.
std::string ShardName(std::string_view stem, size_t number, size_t count);

// Whether the first bytes of a file of `size` bytes are those of a safetensors file.
bool StartsLikeFile(std::string_view start, uint64_t size);

}  // namespace shardkeep::safetensors
