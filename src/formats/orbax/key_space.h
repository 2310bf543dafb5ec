// Zarr stores an array under keys: one for its metadata ("a.b/zarr.json") and one for each chunk
// ("a.b/c/0/0"). Orbax has several layouts for them, which OpenTree gathers into one sorted
// KeySpace, so that ArrayFinder can look keys up in the same way for all.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/orbax/tree_files.h"
#include "ocdbt/reader.h"

namespace shardkeep::orbax {

// Where a key was found. If it is in several places, the first of these counts.
enum class Origin : uint8_t { kRootStore, kProcessStore, kNestedStore, kPlainFile };

struct StoredKey {
  std::string key;
  ocdbt::Value value;  // Its `file` indexes KeySpace::paths().
  Origin origin = Origin::kRootStore;
};

// Whether the last component of `key` names Zarr metadata.
bool IsMetadataKey(std::string_view key);

// The name of the array that `key` would be a chunk of. Nothing if it does not look like a chunk.
std::optional<std::string_view> ChunkOwner(std::string_view key);

// Every Zarr key of a tree, wherever it is: in the root OCDBT store, in the stores of processes
// that were never merged into it, in stores nested in subfolders, or in plain files.
class KeySpace {
 public:
  // Zarr metadata is brought inline if it can be read.
  explicit KeySpace(TreeFiles& files);

  std::span<const StoredKey> keys() const { return keys_; }
  std::span<const StoredKey> Under(std::string_view prefix) const;
  const StoredKey* Find(std::string_view key) const;

  // Relative to the tree's folder.
  const std::vector<std::string>& paths() const { return paths_; }

  // What is wrong with the root store, whether or not other stores make up for it.
  const std::vector<Problem>& root_problems() const { return root_problems_; }

  // Why keys that start with `prefix` may have been written and yet be unknown.
  Problem Doubt(std::string_view prefix) const;

  // Whether the metadata key of every array that was written is known.
  bool has_every_name() const { return has_every_name_; }

 private:
  struct Blank {
    ocdbt::Gap range;
    Problem problem;
  };

  // Returns the store's gaps, with keys and paths as the tree's.
  std::vector<Blank> AddStore(const std::string& folder, Origin origin);
  void AddRootAndProcessStores(bool has_root, const std::vector<std::string>& processes);
  void AddUnmergedStores(const std::vector<std::string>& processes);
  void AddPlainFiles();
  void ReadMetadata();

  TreeFiles& files_;
  std::vector<StoredKey> keys_;
  std::vector<std::string> paths_;
  std::vector<Blank> blanks_;
  std::vector<Problem> root_problems_;
  bool has_every_name_ = true;
};

}  // namespace shardkeep::orbax
