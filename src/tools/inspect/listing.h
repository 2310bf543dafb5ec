// The look-ups behind `shardkeep ls` and `shardkeep show`: the steps of a run, the keys under which
// Zarr stores a tree's arrays, and a leaf by the name that a user typed. None reads array data.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "open/steps.h"
#include "run/run_notes.h"
#include "tree/contents.h"

namespace shardkeep {

// "committed", "unfinished" or "empty".
std::string_view NameOf(StepState state);

struct StepSummary {
  Step step;
  uint64_t stored_bytes = 0;
  int64_t time_ns = 0;        // Of its commit if that is known, and otherwise of its last change.
  std::string metrics;        // As JSON, with the added ones; empty if there are none.
  bool has_problems = false;  // Among those that opening it shows.
  int64_t committed_ns = 0;   // 0 if unknown.
  std::string run_notes;
  std::vector<FileInfo> linkable_files;  // Those with an inode, without their names.
};

struct RunSummary {
  Location location;
  std::vector<StepSummary> steps;
  uint64_t stored_bytes = 0;  // A file that several steps share on a disk counts once.
  // The names of these steps. Empty if there is none.
  std::string latest;
  std::string best;
  std::optional<RunNotes> notes;
  bool has_finished = false;
  std::vector<std::string> passed_over;  // As PassedOver gives them.
};

RunSummary SummarizeRun(const Location& run);

// A Zarr key, and where its value lies.
struct RawKey {
  std::string key;
  uint64_t size = 0;
  std::string file;  // Empty for a value that the index holds itself, or that is Zarr metadata.
  uint64_t offset = 0;
};

// The keys of every store in a tree, or in the items of a step, whether or not they make a tree.
std::vector<RawKey> ListRawKeys(const Location& location);

// The leaf whose name, plain or as messages quote it, is `name`. Otherwise kNotFound, with the
// names that come closest, or kInvalid if several have it.
const Leaf& FindLeaf(const Checkpoint& checkpoint, std::string_view name);

}  // namespace shardkeep
