#include "formats/safetensors/open.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "formats/safetensors/format.h"
#include "record/bad_file.h"
#include "record/problems.h"
#include "tree/cost.h"

namespace shardkeep::safetensors {
namespace {

// Tensors are presented in chunks of about this size, so that they are read in parallel. It is one
// read's worth, and has rows enough to be transposed quickly. A reader may take part of one.
constexpr uint64_t kChunkBytes = 4 * kMiB;

struct File {
  std::string name;
  uint64_t size = 0;
  int64_t modified_ns = 0;
  uint64_t data_offset = 0;
  Header header;
  Problem problem;  // If set, there is no header.
};

void ReadHeader(const Location& location, File& file) {
  const std::unique_ptr<FileReader> reader = location.store->OpenReader(location.path);
  std::string text(std::min(file.size, kLengthBytes), '\0');
  if (text.size() < kLengthBytes) Fail(ErrorCode::kCorrupt, "it has only {} bytes", file.size);
  reader->ReadInto(0, AsMutableBytes(text));
  const uint64_t length = ByteReader(text).U64();
  if (length > std::min(file.size - kLengthBytes, kMaxHeaderBytes)) {
    Fail(ErrorCode::kCorrupt, "it has {} bytes and claims a header of {}, where {} is the limit",
         file.size, length, kMaxHeaderBytes);
  }
  text.resize(length);
  reader->ReadInto(kLengthBytes, AsMutableBytes(text));
  file.header = ParseHeader(text);
  file.data_offset = kLengthBytes + length;
}

void Read(const Location& folder, File& file) {
  const Location location = folder / file.name;
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  if (!info || info->is_directory) {
    file.problem = FileProblem(folder, file.name, "is missing");
    return;
  }
  file.size = info->size;
  file.modified_ns = info->modified_ns;
  try {
    ReadHeader(location, file);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    file.problem = FileProblem(folder, file.name, fmt::format("is damaged: {}", error.what()));
  }
}

// A chunk at the edge overhangs its array, and whatever follows in the file will do for that. Where
// too little follows, the chunks grow until they divide the array; large ones are read in slabs.
Dims ChunkShape(const Dims& shape, size_t item_size, uint64_t bytes_after) {
  Dims chunk = SlabShape(shape, static_cast<int64_t>(kChunkBytes / item_size));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const uint64_t overhang = RoundUp(shape[axis], chunk[axis]) - shape[axis];
    if (overhang * (Volume(chunk) / chunk[axis]) * item_size <= bytes_after) continue;
    int64_t pieces = shape[axis] / chunk[axis];
    while (shape[axis] % pieces != 0) --pieces;
    chunk[axis] = shape[axis] / pieces;
  }
  return chunk;
}

class ModelBuilder {
 public:
  ModelBuilder(const Location& location, std::string format) {
    checkpoint_.location = location;
    checkpoint_.directory = location.Parent();
    checkpoint_.format = std::move(format);
  }

  // In the order of their numbers.
  void AddFile(const File& file) {
    Budget::Earn(file.data_offset + file.size / Budget::kExpansion);
    checkpoint_.files.push_back({file.name, file.size});
    checkpoint_.committed_ns = std::max(checkpoint_.committed_ns, file.modified_ns);
    if (checkpoint_.metadata.empty()) checkpoint_.metadata = file.header.metadata;
    uint64_t used = file.data_offset;
    uint64_t needed = file.data_offset;
    for (const Tensor& tensor : file.header.tensors) {
      used += tensor.end - tensor.begin;
      needed = std::max(needed, file.data_offset + tensor.end);
    }
    Problem& shortage = shortages_.emplace_back();
    if (needed > file.size) {
      shortage = FileProblem(
          checkpoint_.directory, file.name,
          fmt::format("is cut short: it has {} bytes, and its header needs {}", file.size, needed));
    } else if (!file.problem && used < file.size) {
      problems_.Note(
          {"stray_bytes",
           fmt::format("{} has {} that belong to no tensor, which other readers refuse",
                       Printable(file.name), Counted(file.size - used, "byte", "bytes"))});
    }
  }

  void AddTensor(const Tensor& tensor, const File& file, uint32_t number) {
    const std::optional<DType> dtype = DTypeOf(tensor.type);
    if (!dtype) {
      return AddLost(tensor.name, {"unsupported_dtype",
                                   fmt::format("shardkeep cannot read tensors of the type {}",
                                               Printable(tensor.type))});
    }
    Leaf& leaf = Add(tensor.name);
    ZarrArray& zarr = leaf.array.zarr;
    zarr = {.dtype = *dtype, .shape = tensor.shape};
    const uint64_t end = file.data_offset + tensor.end;
    zarr.chunk_shape =
        ChunkShape(zarr.shape, ItemSize(*dtype), end > file.size ? UINT64_MAX : file.size - end);
    if (end > file.size) return problems_.Lose(leaf, shortages_[number]);
    const Grid grid = zarr.grid();
    Budget::Spend(kChunkCost * grid.size());
    uint64_t offset = file.data_offset + tensor.begin;
    for (int64_t index = 0; index < grid.size(); ++index) {
      leaf.array.chunks.push_back(
          {.index = index, .file = number, .offset = offset, .length = zarr.chunk_bytes()});
      offset += Volume(grid.ClippedCell(index).shape) * ItemSize(*dtype);
    }
  }

  void AddLost(const std::string& name, const Problem& problem) {
    problems_.Lose(Add(name), problem);
  }

  Checkpoint Finish() {
    if (checkpoint_.leaves.empty()) checkpoint_.leaves.push_back({.kind = LeafKind::kEmpty});
    checkpoint_.problems = problems_.Problems();
    return std::move(checkpoint_);
  }

 private:
  // As a JAX array with no sharding, it is replicated by a load that names only a mesh.
  Leaf& Add(const std::string& name) {
    Leaf leaf{.path = {Key(name)}, .kind = LeafKind::kArray, .array = {.form = ArrayForm::kJax}};
    Budget::Spend(CostOfPath(leaf.path, {}));
    return checkpoint_.leaves.emplace_back(std::move(leaf));
  }

  Checkpoint checkpoint_;
  ProblemList problems_;
  std::vector<Problem> shortages_;  // For each file: empty unless it is too short.
};

Checkpoint OpenFile(const Location& location) {
  File file{.name = std::string(BaseName(location.path))};
  Read(location.Parent(), file);
  if (file.problem) Fail(ErrorCode::kCorrupt, "{}", file.problem.message);
  ModelBuilder model(location, "safetensors");
  model.AddFile(file);
  for (const Tensor& tensor : file.header.tensors) model.AddTensor(tensor, file, 0);
  return model.Finish();
}

Checkpoint OpenShards(const Location& index) {
  const Location folder = index.Parent();
  WeightMap weights;
  const auto parse = [&](std::string_view json) {
    Budget::Earn(json.size());
    weights = ParseIndex(json);
  };
  if (const Problem problem = ParseJsonFile(folder, BaseName(index.path), parse)) {
    Fail(ErrorCode::kCorrupt, "{}", problem.message);
  }
  std::map<std::string_view, uint32_t> numbers;
  std::vector<File> files;
  for (const auto& [name, file] : weights) {
    if (numbers.try_emplace(file, files.size()).second) files.push_back({file});
  }
  Budget::Spend(kShardCost * files.size());
  ParallelFor(files.size(), folder.store->traits().parallelism,
              [&](size_t i, int /*worker*/) { Read(folder, files[i]); });

  ModelBuilder model(index,
                     fmt::format("safetensors ({})", Counted(files.size(), "shard", "shards")));
  std::vector<std::unordered_map<std::string_view, const Tensor*>> tensors(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    model.AddFile(files[i]);
    for (const Tensor& tensor : files[i].header.tensors) tensors[i].emplace(tensor.name, &tensor);
  }
  std::unordered_set<std::string_view> named;
  for (const auto& [name, file_name] : weights) {
    const uint32_t number = numbers[file_name];
    const File& file = files[number];
    named.insert(name);
    if (const auto found = tensors[number].find(name); found != tensors[number].end()) {
      model.AddTensor(*found->second, file, number);
    } else {
      model.AddLost(name, file.problem ? file.problem
                                       : Problem{"missing_array",
                                                 fmt::format("{} lacks what the index puts in it",
                                                             Printable(file.name))});
    }
  }
  // Other readers take every tensor of a shard, whether or not the index lists it.
  for (uint32_t number = 0; number < files.size(); ++number) {
    for (const Tensor& tensor : files[number].header.tensors) {
      if (named.insert(tensor.name).second) model.AddTensor(tensor, files[number], number);
    }
  }
  return model.Finish();
}

}  // namespace

bool IsModel(const Location& file, uint64_t size) {
  const std::string_view name = BaseName(file.path);
  return name.ends_with(kSuffix) || IsIndexName(name) ||
         StartsLikeFile(FirstBytes(file, size), size);
}

Checkpoint OpenModel(const Location& file) {
  const Budget budget;
  return IsIndexName(BaseName(file.path)) ? OpenShards(file) : OpenFile(file);
}

}  // namespace shardkeep::safetensors
