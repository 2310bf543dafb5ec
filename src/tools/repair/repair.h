// `shardkeep repair`: examines a damaged checkpoint, and then either rebuilds its index files in
// place or copies what survives to a new folder. The command and the Python bindings call Repair,
// and terminal/reports.h turns the report into text.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/verify/verify.h"

namespace shardkeep {

// With neither `out` nor `in_place`, a repair only says what it would do.
struct RepairOptions {
  std::optional<Location> out;  // Write a new checkpoint there.
  bool in_place = false;        // Add or replace index and metadata files.
  bool dry_run = false;
  std::optional<Location> fill_from;  // Take lost leaves from there. Not with `in_place`.
  Progress on_progress;
};

enum class RepairMode : uint8_t { kUnchosen, kOut, kInPlace };

struct RepairReport {
  Verdict found;  // Before the repair.
  RepairMode mode = RepairMode::kUnchosen;
  bool dry_run = false;
  // What was or would be done, in plain words. With no mode chosen, it is what a repair in place
  // would do, or where there can be none, one to a new folder.
  std::vector<std::string> actions;
  bool changed = false;  // Whether anything was written.
  std::optional<Location> out;
  std::optional<Location> fill_from;  // The checkpoint itself, if a run was named.
  std::vector<Path> filled;
  std::vector<Path> lost;  // Those that were not filled.
  // Why problems that lose nothing cannot be repaired in place, or were not.
  std::string obstacle;

  // Whether a checkpoint with every leaf and item, and no problem, results, or would.
  bool is_complete() const;
};

// Reads all of the checkpoint first, so that what it takes for whole is. kCorrupt if not even its
// tree can be worked out. Interrupted at any point, it leaves the source no worse than it was.
RepairReport Repair(const Location& location, const RepairOptions& options);

}  // namespace shardkeep
