// The stage of OpenTree that locates arrays. OpenTree calls Fill for each array leaf, which looks
// the leaf's name up in the KeySpace, and then calls Finish once.

#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "formats/orbax/key_space.h"

namespace shardkeep::orbax {

// What the keys of the array called `name` start with.
std::string PrefixOf(std::string_view name);

// Finds the Zarr metadata and the chunks of arrays, and checks that they are all there.
class ArrayFinder {
 public:
  struct Options {
    int likely_version = 2;
    // Whether the writer is known to store chunks that hold only the fill value.
    bool every_chunk_stored = false;
  };

  // Chunks index `data_files`, which grows as they are found. Call Finish before using it.
  ArrayFinder(TreeFiles& files, const KeySpace& keys, Options options,
              std::vector<DataFile>& data_files);

  // Whether anything is stored under this name.
  bool Has(std::string_view name) const;

  // Fills in `leaf.array`, or marks the leaf as lost.
  void Fill(Leaf& leaf, std::string_view name, ProblemList& problems);

  void Finish();

  // Of the arrays found so far.
  const std::set<int>& versions() const { return versions_; }
  const std::set<Origin>& origins() const { return origins_; }

 private:
  const StoredKey* FindMetadata(const std::string& prefix) const;
  std::variant<ZarrArray, Problem> Parse(const StoredKey* metadata, const std::string& prefix);
  Problem CheckChunk(const ZarrArray& zarr, const StoredKey& stored);
  void FindChunks(Leaf& leaf, const std::string& prefix, std::set<Origin>& origins,
                  ProblemList& problems);
  void CheckAbsentChunks(Leaf& leaf, const std::string& prefix, bool is_plain,
                         ProblemList& problems);
  ChunkRef Refer(const ocdbt::Value& value, int64_t index);

  TreeFiles& files_;
  const KeySpace& keys_;
  const Options options_;
  std::vector<DataFile>& data_files_;
  std::vector<std::optional<uint32_t>> file_numbers_;  // By index of KeySpace::paths().
  std::optional<uint32_t> inline_file_;
  std::string inline_bytes_;
  std::unordered_map<std::string_view, ZarrArray> parsed_;
  std::set<int> versions_;
  std::set<Origin> origins_;
};

}  // namespace shardkeep::orbax
