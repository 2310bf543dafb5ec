// What a checkpoint holds, whatever its format. A save builds a Contents and records it; opening
// gives a Checkpoint, from which loads and tools work. A step is one checkpoint of a training run,
// and consists of named items, such as "params", each in a folder of its own.

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/location.h"
#include "tree/tree.h"

namespace shardkeep {

// A file that chunks point into.
struct DataFile {
  std::string path;  // Relative to the checkpoint's directory.
  uint64_t size = 0;
  // Set for bytes that opening has already read, such as values inside index nodes. Never stored.
  std::shared_ptr<const std::string> in_memory;
  std::optional<uint32_t> crc;  // Of the whole file, if that is one chunk and is attached.
};

// A file as it was written.
struct FileDigest {
  std::string path;
  uint64_t size = 0;
  uint32_t crc = 0;
};

// How a program written for Orbax has asked for an item to be stored.
struct ItemStyle {
  std::string handler;       // The class that Orbax restores it with; by default, a fitting one.
  std::string json_name;     // The file of a JSON item, if not the usual one.
  bool custom = false;       // Its handler writes the files itself, and it has no leaves.
  bool zarr2 = false;        // Orbax finds Zarr v2.
  bool chunk_files = false;  // A file for each chunk, in place of OCDBT.
  bool v1 = false;           // The step is marked as one of Orbax's v1 API.
  bool compressed = false;   // With zstd, whatever the other items are. Never stored.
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
  std::map<std::string, ItemStyle, std::less<>> styles;  // By item, which is "" outside a step.
  // The files of custom items and the chunk files, by path. Unlike index files, they cannot be made
  // again from the record.
  std::vector<FileDigest> attached;
  std::string run_notes;  // Of a manager's step, as JSON; see run/run_notes.h.
};

// Something that is wrong with a checkpoint, in plain words.
struct Problem {
  std::string kind;     // A stable name for programs, such as "missing_file".
  std::string message;  // What is wrong, and its likely cause.
  // False if every value survives it. Otherwise the leaves that it costs are marked `lost`.
  bool loses_data = false;

  // Functions that may find one return an empty Problem for none.
  explicit operator bool() const { return !kind.empty(); }
};

// What a path held at one instant, to be compared with what it holds later; see open/version.h.
struct StoredVersion {
  Location location;
  std::string id;  // From its record. Empty if it has none that can be read.
  // The names, sizes and times that stand in for an id. Nothing if the id alone counts.
  std::optional<std::string> marks;
  bool is_gone = false;              // Nothing is there, or only the rest of a deleted step.
  bool has_attached_files = false;   // An overwrite in place replaces those before the record.
  std::vector<std::string> shards;   // The files beside a model's index that `marks` covers too.
  std::shared_ptr<FileReader> held;  // A single file is kept open, so that its inode identifies it.
};

// The stored bytes of the arrays that have been read, without checksums and padding, by ReadSource.
struct ReadTally {
  std::array<std::atomic<uint64_t>, 3> bytes{};

  std::atomic<uint64_t>& operator[](ReadSource source) {
    return bytes.at(static_cast<size_t>(source));
  }
};

// A checkpoint opened for reading.
struct Checkpoint : Contents {
  Location directory;  // What `files` are relative to.
  Location location;   // What to call it: the step, the item or the single file.
  std::string format;  // For people: "shardkeep 1", "Orbax (OCDBT, Zarr v2)".
  // A step with a single tree stands for that tree, so this name was taken off its paths.
  std::string sole_item;
  std::vector<Problem> problems;
  // The items that a custom handler wrote in a format of its own, and that have no leaves here.
  std::vector<std::string> custom_items;
  StoredVersion version;             // The one that all the above describes.
  std::shared_ptr<ReadTally> tally;  // If a caller sets it, every read of arrays adds to it.
};

}  // namespace shardkeep
