// The reading side of `shardkeep.orbax`. An item is a named subfolder of a step, and Orbax restores
// each with its own handler. The Python side makes an Items to learn which there are, and then
// opens those that the program asks for.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "record/record.h"
#include "tree/contents.h"

namespace shardkeep {

// A step, or a checkpoint saved on its own, for a reader that takes it item by item, as programs
// written for Orbax do. The item "" is the folder itself.
class Items {
 public:
  // Reads only the record, or else Orbax's list of items. kNotFound if nothing is there.
  explicit Items(Location top);

  int64_t started_ns = 0;
  int64_t committed_ns = 0;
  std::string metadata;  // JSON, or empty.
  std::string metrics;   // JSON, or empty.
  // The class that Orbax restores each item with; "" if nothing tells.
  std::map<std::string, std::string> handlers;

  const Location& location() const { return top_; }

  Checkpoint OpenTree(const std::string& item) const;

  // `file` is its name, unless the record knows better.
  std::string ReadJson(const std::string& item, const std::string& file) const;

  // Before a custom handler reads the item: kCorrupt if a file is not as it was written.
  void CheckFiles(const std::string& item) const;

 private:
  void ListRecorded();
  void ListFolders();

  Location top_;
  std::optional<Record> record_;
};

}  // namespace shardkeep
