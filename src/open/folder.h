// Tells from the names in a folder whether it holds a tree or a step. The code that locates
// checkpoints and lists steps makes a Folder for each candidate. A "record" is the file that
// commits a checkpoint of ours, and "litter" is stray files that say nothing about a folder.

#pragma once

#include <string_view>
#include <vector>

#include "base/error.h"
#include "record/file_names.h"
#include "store/location.h"

namespace shardkeep {

// Whether a file of this size starts like a tree in msgpack.
bool LooksLikeMsgpack(const Location& file, uint64_t size);

// One listing of a folder, and what that says about it. No question walks the folder, so they are
// cheap to ask of one that turns out to have nothing to do with checkpoints.
class Folder {
 public:
  explicit Folder(Location location);

  const Location& location() const { return location_; }
  // By name, without litter.
  const std::vector<FileInfo>& entries() const { return entries_; }

  bool HasFile(std::string_view name) const;
  bool HasFolder(std::string_view name) const;
  bool HasRecord() const;
  // Whether `d/` holds a data file of ours.
  bool HasOurData() const;
  // Whether a deletion, file by file, has already taken what commits this step.
  bool IsRestOfDeletedStep() const;

  // Whether the files of one tree are here, or enough of them to tell.
  bool HoldsTree() const;

  // Whether a file here is one that only the top folder of a save has. If that is not the folder of
  // a tree, it is a step.
  bool HasStepMarker() const;

  // The number of subfolders that hold a tree and could be the items of a step. It is 0 if any is
  // the top folder of a save of its own, or if there are too many for a step.
  size_t CountTreeItems() const;

 private:
  const FileInfo* Find(std::string_view name) const;
  bool HasDataFile(bool (*matches)(std::string_view)) const;
  bool HoldsMostlyZarrArrays() const;

  Location location_;
  std::vector<FileInfo> entries_;
};

// Whether `error`, from a look into `folder`, says that this one folder is not ours to read.
bool IsClosedFolder(const Location& folder, const Error& error);

}  // namespace shardkeep
