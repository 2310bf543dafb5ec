#include "formats/orbax/index/ocdbt_keys.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace shardkeep {
namespace {

// Each thread holds one batch, at about half a KiB for each key.
constexpr size_t kBatchKeys = 1 << 12;

using Cuts = std::vector<ArraysByPrefix::const_iterator>;

// Where each batch starts, and the end. The keys of "a/" lie on both sides of those of "a/d/", so
// such arrays stay together.
Cuts CutIntoBatches(const ArraysByPrefix& arrays) {
  Cuts cuts;
  std::string_view outermost;
  size_t keys = 0;
  for (auto array = arrays.begin(); array != arrays.end(); ++array) {
    if (cuts.empty() || !array->first.starts_with(outermost)) {
      outermost = array->first;
      if (cuts.empty() || keys >= kBatchKeys) {
        cuts.push_back(array);
        keys = 0;
      }
    }
    keys += 1 + array->second->chunks.size();
  }
  cuts.push_back(arrays.end());
  return cuts;
}

ocdbt::Value ValueOf(const ChunkRef& chunk, const DataFile& file) {
  if (file.in_memory) return {.inline_bytes = file.in_memory->substr(chunk.offset, chunk.length)};
  return {.file = chunk.file, .offset = chunk.offset, .length = chunk.length};
}

// Makes the entries of arrays in the order of their keys.
class KeyMaker {
 public:
  explicit KeyMaker(const std::vector<DataFile>& files) : files_(files) {}

  void Add(const std::string& prefix, const Array& array) {
    for (const auto& [name, number] : NamesOf(array)) {
      ocdbt::Entry& entry = entries_.emplace_back();
      entry.key.reserve(prefix.size() + name.size());
      entry.key.append(prefix).append(name);
      entry.value = number == array.chunks.size()
                        ? ocdbt::Value{.inline_bytes = ZarrMetadata(array.zarr)}
                        : ValueOf(array.chunks[number], files_[array.chunks[number].file]);
    }
  }

  std::vector<ocdbt::Entry> Finish() {
    if (!std::ranges::is_sorted(entries_, {}, &ocdbt::Entry::key)) {
      std::ranges::sort(entries_, {}, &ocdbt::Entry::key);
    }
    return std::move(entries_);
  }

 private:
  // In order, each with the chunk's place in the array's list; the metadata has the one after.
  using Names = std::vector<std::pair<std::string, size_t>>;

  // Most arrays have every chunk, and the same grid as many others.
  const Names& NamesOf(const Array& array) {
    const ZarrArray& zarr = array.zarr;
    const Grid grid = zarr.grid();
    const bool is_whole = std::ssize(array.chunks) == grid.size();
    const std::string spelling = ChunkKey(zarr, {0, 0}) + std::string(MetadataKey(zarr.version));
    Names& names = is_whole ? whole_[{grid.counts(), spelling}] : sparse_;
    if (is_whole && !names.empty()) return names;
    names = {{std::string(MetadataKey(zarr.version)), array.chunks.size()}};
    for (size_t i = 0; i < array.chunks.size(); ++i) {
      names.emplace_back(ChunkKey(zarr, grid.Position(array.chunks[i].index)), i);
    }
    std::ranges::sort(names);
    return names;
  }

  const std::vector<DataFile>& files_;
  std::map<std::pair<Dims, std::string>, Names> whole_;
  Names sparse_;
  std::vector<ocdbt::Entry> entries_;
};

}  // namespace

ocdbt::Batches OcdbtKeys(const ArraysByPrefix& arrays, const std::vector<DataFile>& files) {
  const Cuts cuts = CutIntoBatches(arrays);
  ocdbt::Batches batches{.count = cuts.size() - 1};
  for (const DataFile& file : files) batches.files.push_back(file.path);
  batches.make = [cuts, &files](size_t batch) {
    KeyMaker maker(files);
    for (auto array = cuts[batch]; array != cuts[batch + 1]; ++array) {
      maker.Add(array->first, *array->second);
    }
    return maker.Finish();
  };
  return batches;
}

}  // namespace shardkeep
