// OpenTree lists the folder of a tree once, into a TreeFiles. Its later stages ask that whether a
// file exists and is long enough, and so need no request for each file.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "record/problems.h"
#include "store/location.h"

namespace shardkeep::orbax {

// The files below the folder of one tree, from one listing.
class TreeFiles {
 public:
  // Earns their sizes for the open Budget.
  explicit TreeFiles(Location directory);

  const Location& directory() const { return directory_; }

  // By name, without the folders that belong to something else: another checkpoint, the originals
  // that a repair kept, or the litter of tools.
  const std::vector<FileInfo>& own() const { return own_; }

  std::optional<uint64_t> SizeOf(std::string_view path) const;

  // Why a range of a file cannot be read, if it cannot.
  Problem CheckRange(const std::string& path, uint64_t offset, uint64_t length);

  // ExplainBadFile, for the first few files that it is asked about, and then "".
  std::string Explain(const std::string& path);

 private:
  Problem Diagnose(const std::string& path, std::optional<uint64_t> size);
  bool IsPointer(const std::string& path, uint64_t size);

  Location directory_;
  std::vector<FileInfo> own_;
  std::map<std::string, Problem> problems_;
  size_t explained_ = 0;
  size_t false_alarms_ = 0;
};

}  // namespace shardkeep::orbax
