#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/tree.h"
#include "store/location.h"

namespace shardkeep {

// A file that chunks point into.
struct DataFile {
  std::string path;  // Relative to the checkpoint's directory.
  uint64_t size = 0;
  // Set for bytes that opening has already read, such as values inside index nodes. Never stored.
  std::shared_ptr<const std::string> in_memory;
};

// Everything about a checkpoint except the bytes of its arrays, whoever wrote it.
struct Contents {
  std::string id;  // Unique to each save of ours; empty for other writers.
  int64_t started_ns = 0;
  int64_t committed_ns = 0;  // 0 if unknown.
  std::string metadata;      // The user's, as JSON; empty if there is none.
  std::string metrics;       // As JSON; empty if there are none.
  // If so, this is a step: the first key of each path names an item, which has its own folder.
  bool has_items = false;
  std::vector<Leaf> leaves;
  std::vector<DataFile> files;
};

// A fault of a checkpoint, in plain words.
struct Problem {
  std::string kind;     // A stable name for programs, such as "missing_file".
  std::string message;  // What is wrong, and its likely cause.
  // False if every value survives it. Otherwise the leaves that it costs are marked `lost`.
  bool loses_data = false;
};

// A checkpoint opened for reading.
struct Checkpoint : Contents {
  Location directory;  // What `files` are relative to.
  Location location;   // What to call it: the step, the item or the single file.
  std::string format;  // For people: "shardkeep 1", "Orbax (OCDBT, Zarr v2)".
  // A step with a single tree stands for that tree, so this name was taken off its paths.
  std::string sole_item;
  std::vector<Problem> problems;
};

}  // namespace shardkeep
