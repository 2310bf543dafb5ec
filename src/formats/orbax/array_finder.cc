#include "formats/orbax/array_finder.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "tree/cost.h"

namespace shardkeep::orbax {
namespace {

// Bounds how much larger a chunk may claim to be than its stored bytes. It is beyond what any of
// the compressors reaches.
constexpr uint64_t kMaxCompressionRatio = uint64_t{1} << 16;
// Chunks that are not stored read as the fill value. These bound them, so that a line of metadata
// cannot ask for endless zeros.
constexpr int64_t kMaxAbsentChunks = int64_t{1} << 20;
constexpr uint64_t kMaxAbsentBytes = 256 * kGiB;

bool IsPossibleSize(const ZarrArray& zarr, uint64_t stored_bytes) {
  if (zarr.inner) return stored_bytes > 0;
  const auto checksums = std::ranges::count(zarr.codecs, Codec::Kind::kCrc32c, &Codec::kind);
  if (checksums == std::ssize(zarr.codecs)) {
    return stored_bytes == zarr.chunk_bytes() + checksums * kCrcBytes;
  }
  return stored_bytes > zarr.chunk_bytes() / kMaxCompressionRatio;
}

// Whether `key`, which names no chunk of `zarr`, would name one if the array were larger.
bool IsBeyondTheEdge(const ZarrArray& zarr, std::string_view key) {
  if (zarr.shape.empty()) return false;
  const std::string first = ChunkKey(zarr, Dims(zarr.shape.size(), 0));
  const auto outline = [](std::string_view text) {
    std::string rest;
    std::ranges::copy_if(text, std::back_inserter(rest), [](char c) { return c < '0' || c > '9'; });
    return rest;
  };
  return outline(key) == outline(first);
}

void NoteOrigins(const Leaf& leaf, const std::set<Origin>& origins, bool root_has_problem,
                 ProblemList& problems) {
  if (origins.contains(Origin::kProcessStore)) {
    problems.Touch(
        leaf.path,
        {"unmerged_stores",
         root_has_problem
             ? "the stores of the processes (ocdbt.process_N) were read in place of the root store"
             : "the stores of the processes (ocdbt.process_N) were never merged into a root "
               "manifest.ocdbt, which is the only one that Orbax reads. The save stopped before "
               "its last phase, or a copy left that file out"});
  }
  if (origins.contains(Origin::kNestedStore)) {
    problems.Touch(leaf.path,
                   {"nested_stores",
                    "Orbax up to 0.4.1 put arrays whose names hold a `/` into stores of their own "
                    "in subfolders, where later releases do not look and report NOT_FOUND"});
  }
}

}  // namespace

std::string PrefixOf(std::string_view name) {
  std::string prefix(name);
  if (!name.empty() && !name.ends_with('/')) prefix += '/';
  return prefix;
}

ArrayFinder::ArrayFinder(TreeFiles& files, const KeySpace& keys, Options options,
                         std::vector<DataFile>& data_files)
    : files_(files),
      keys_(keys),
      options_(options),
      data_files_(data_files),
      file_numbers_(keys.paths().size()) {}

const StoredKey* ArrayFinder::FindMetadata(const std::string& prefix) const {
  for (const int version : {options_.likely_version, 2, 3}) {
    if (const StoredKey* key = keys_.Find(prefix + std::string(MetadataKey(version)))) return key;
  }
  return nullptr;
}

bool ArrayFinder::Has(std::string_view name) const {
  return FindMetadata(PrefixOf(name)) != nullptr;
}

std::variant<ZarrArray, Problem> ArrayFinder::Parse(const StoredKey* metadata,
                                                    const std::string& prefix) {
  if (metadata == nullptr) {
    if (Problem doubt = keys_.Doubt(prefix)) return doubt;
    if (keys_.Under(prefix).empty()) {
      return Problem{"missing_array",
                     "nothing is stored under the name of a leaf that the "
                     "checkpoint lists. The save or a copy did not finish"};
    }
    return Problem{
        "missing_array_metadata",
        "the Zarr metadata (.zarray or zarr.json) that gives an array's type and shape is "
        "missing. A copy may have skipped names that start with a dot"};
  }
  const ocdbt::Value& value = metadata->value;
  if (!value.inline_bytes) {
    if (Problem problem =
            files_.CheckRange(keys_.paths()[value.file], value.offset, value.length)) {
      return problem;
    }
    return Problem{"damaged_array_metadata", "an array's Zarr metadata is far too large"};
  }
  const std::string_view json = *value.inline_bytes;
  Budget::Spend(json.size());
  if (const auto known = parsed_.find(json); known != parsed_.end()) return known->second;
  try {
    return parsed_[json] = ParseZarrMetadata(json);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    return Problem{"damaged_array_metadata",
                   fmt::format("an array's Zarr metadata cannot be used: {}", error.what())};
  }
}

Problem ArrayFinder::CheckChunk(const ZarrArray& zarr, const StoredKey& stored) {
  const ocdbt::Value& value = stored.value;
  if (!value.inline_bytes) {
    if (Problem problem =
            files_.CheckRange(keys_.paths()[value.file], value.offset, value.length)) {
      return problem;
    }
  }
  if (IsPossibleSize(zarr, value.size())) return {};
  return {"wrong_chunk_size",
          "a chunk cannot hold what its array's metadata says: one of the two is damaged"};
}

ChunkRef ArrayFinder::Refer(const ocdbt::Value& value, int64_t index) {
  std::optional<uint32_t>& number = value.inline_bytes ? inline_file_ : file_numbers_[value.file];
  if (!number) {
    number = static_cast<uint32_t>(data_files_.size());
    const std::string path =
        value.inline_bytes ? std::string(ocdbt::kManifestName) : keys_.paths()[value.file];
    data_files_.push_back({path, files_.SizeOf(path).value_or(0)});
  }
  ChunkRef chunk{.index = index, .file = *number, .offset = value.offset, .length = value.size()};
  if (value.inline_bytes) {
    Budget::Spend(2 * chunk.length);  // The string doubles as it grows.
    chunk.offset = inline_bytes_.size();
    inline_bytes_ += *value.inline_bytes;
  }
  return chunk;
}

void ArrayFinder::FindChunks(Leaf& leaf, const std::string& prefix, std::set<Origin>& origins,
                             ProblemList& problems) {
  const ZarrArray& zarr = leaf.array.zarr;
  const Grid grid = zarr.grid();
  for (const StoredKey& stored : keys_.Under(prefix)) {
    const std::string_view key = std::string_view(stored.key).substr(prefix.size());
    Budget::Spend(kChunkCost + key.size());
    if (IsMetadataKey(key)) continue;
    const std::optional<int64_t> index = ParseChunkKey(zarr, grid, key);
    Problem problem = index ? CheckChunk(zarr, stored) : Problem{};
    if (!index && IsBeyondTheEdge(zarr, key)) {
      problem = {
          "damaged_array_metadata",
          "chunks lie outside the shape that their array's metadata gives, so that is wrong"};
    }
    if (problem) {
      problems.Lose(leaf, problem, fmt::format("its chunk {} cannot be read", Printable(key)));
    } else if (index) {
      leaf.array.chunks.push_back(Refer(stored.value, *index));
      origins.insert(stored.origin);
    }
  }
  std::ranges::sort(leaf.array.chunks, {}, &ChunkRef::index);
}

void ArrayFinder::CheckAbsentChunks(Leaf& leaf, const std::string& prefix, bool is_plain,
                                    ProblemList& problems) {
  const ZarrArray& zarr = leaf.array.zarr;
  const std::vector<ChunkRef>& chunks = leaf.array.chunks;
  const Grid grid = zarr.grid();
  const int64_t absent = grid.size() - std::ssize(chunks);
  if (absent == 0 || !leaf.lost.empty()) return;

  Problem problem = keys_.Doubt(prefix);
  // Without a fill value there is nothing that an absent chunk could stand for.
  if (!problem && (options_.every_chunk_stored || !zarr.fill)) {
    problem = {"missing_chunk",
               "chunks that were written are missing. The save or a copy did not finish, or files "
               "were deleted"};
  }
  if (!problem && (absent > kMaxAbsentChunks ||
                   static_cast<uint64_t>(absent) > kMaxAbsentBytes / zarr.chunk_bytes())) {
    problem = {
        "damaged_array_metadata",
        fmt::format("an array has more than the limit of {} or {} chunks that are not stored",
                    HumanBytes(kMaxAbsentBytes), kMaxAbsentChunks)};
  }
  if (!problem) return Budget::Spend(kChunkCost * absent);
  int64_t first = 0;
  while (first < std::ssize(chunks) && chunks[first].index == first) ++first;
  const std::string key = prefix + ChunkKey(zarr, grid.Position(first));
  const std::string detail = fmt::format("it lacks {} of {}, starting with {}", absent,
                                         Counted(grid.size(), "chunk", "chunks"), Printable(key));
  problems.Lose(leaf, Adding(std::move(problem), is_plain ? files_.Explain(key) : ""), detail);
}

void ArrayFinder::Fill(Leaf& leaf, std::string_view name, ProblemList& problems) {
  const std::string prefix = PrefixOf(name);
  const StoredKey* metadata = FindMetadata(prefix);
  std::variant<ZarrArray, Problem> parsed = Parse(metadata, prefix);
  if (const Problem* problem = std::get_if<Problem>(&parsed)) return problems.Lose(leaf, *problem);
  leaf.array.zarr = std::get<ZarrArray>(std::move(parsed));

  std::set<Origin> origins = {metadata->origin};
  FindChunks(leaf, prefix, origins, problems);
  CheckAbsentChunks(leaf, prefix, metadata->origin == Origin::kPlainFile, problems);
  NoteOrigins(leaf, origins, !keys_.root_problems().empty(), problems);
  versions_.insert(leaf.array.zarr.version);
  origins_.merge(origins);
}

void ArrayFinder::Finish() {
  if (!inline_file_) return;
  DataFile& file = data_files_[*inline_file_];
  file.size = inline_bytes_.size();
  file.in_memory = std::make_shared<const std::string>(std::move(inline_bytes_));
}

}  // namespace shardkeep::orbax
