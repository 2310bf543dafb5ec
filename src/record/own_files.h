// The processes of a save write into one folder. Each takes the names of its files from an
// OwnFiles, which puts the save's id and the process's rank in them, so that none collide.

#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "record/file_names.h"
#include "store/location.h"

namespace shardkeep {

// Names the files that one process writes in one save. The paths are relative to `directory`.
struct OwnFiles {
  Location directory;
  std::string id;
  int rank = 0;

  Store& store() const { return *directory.store; }
  // The path in the store.
  std::string At(const std::string& path) const { return JoinPath(directory.path, path); }

  std::string Data(std::string_view item, size_t number) const {
    return DataFilePath(item, id, rank, number);
  }
  // A file that stands beside the data files of an item.
  std::string Beside(std::string_view item, std::string_view name) const {
    return JoinPath(item, fmt::format("d/{}-{}-{}", id, rank, name));
  }
  std::string Hashes(std::string_view item) const { return Beside(item, "hashes"); }
};

}  // namespace shardkeep
