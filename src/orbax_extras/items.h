// The reading side of `shardkeep.orbax`. An item is a named subfolder of a step, and Orbax restores
// each with its own handler. ReadItems gives the Python side an Items, from which it learns
// which there are, and opens those that the program asks for.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "record/record.h"
#include "tree/contents.h"

namespace shardkeep {

// A step, or a checkpoint saved on its own, for a reader that takes it item by item, as programs
// written for Orbax do. The item "" is the folder itself.
class Items {
 public:
  int64_t started_ns = 0;
  int64_t committed_ns = 0;
  std::string metadata;  // JSON, or empty.
  std::string metrics;   // JSON, or empty.
  // The class that Orbax restores each item with; "" if nothing tells.
  std::map<std::string, std::string> handlers;
  // Those that Orbax has listed and that have no folder.
  std::set<std::string> absent;

  const Location& location() const { return top_; }

  // The folder of `item` as a checkpoint of its own. kNotFound if nothing is there.
  Items Below(const std::string& item) const;

  Checkpoint OpenTree(const std::string& item) const;

  // `file` is its name, unless the record knows better.
  std::string ReadJson(const std::string& item, const std::string& file) const;

  // Before a custom handler reads the item: kCorrupt if a file is not as it was written.
  void CheckFiles(const std::string& item) const;

  // Before anything reads the item's files by their names, and so not through the record.
  void ExpectDirectRead(const std::string& item) const;

 private:
  friend void ReadItems(const Location& top, const std::function<void(Items)>& read);
  struct Reads;

  // Reads only the record, or else Orbax's list of items.
  Items(Location top, std::shared_ptr<Reads> reads);

  std::vector<FileDigest> CustomFilesOf(const std::string& item) const;
  void ListRecorded();
  void ListFolders();

  Location top_;
  std::optional<Record> record_;
  std::shared_ptr<Reads> reads_;  // Shared with those below it.
};

// Has `read` read the items at `top`, and again if another process replaces them meanwhile, so that
// its last call has all of them from one save; see open/attempt.h. kNotFound if nothing is there.
void ReadItems(const Location& top, const std::function<void(Items)>& read);

}  // namespace shardkeep
