// What a run remembers from one job to the next: its rules, what it ranks by, what its checkpoints
// have cost, and whether it has finished. Process 0 of a writing manager keeps these in one small
// file, which evaluators and the tools read. No step needs it, so losing it loses no checkpoint.
//
// It is in the run's "notes folder", beside the files of added_metrics.h and holds.h.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "run/retention.h"
#include "store/location.h"

namespace shardkeep {

// Over all the jobs of a run. The time between two jobs does not count.
struct RunCost {
  int64_t saves = 0;
  double paused_s = 0;   // The loop was resuming, capturing, or waiting for a save.
  double elapsed_s = 0;  // A manager was open.

  double share() const { return elapsed_s > 0 ? paused_s / elapsed_s : 0; }
};

struct EarlierRules {
  Retention rules;
  int64_t through_step = 0;  // The last that was saved under them.
};

struct RunNotes {
  Retention rules;  // Its metric is what the run ranks by.
  std::vector<EarlierRules> earlier;
  RunCost cost;
  std::optional<int64_t> finished_at;

  // Steps that were saved after the run had finished show that it has been taken up again.
  bool HasFinished(int64_t latest_step) const { return finished_at >= latest_step; }
};

// Steps of several prefixes are several runs, which may share a folder, so each has its own.
Location NotesFolder(const Location& run, std::string_view prefix);

// Nothing if there are none, or, with a warning, if they are damaged or cannot be read.
std::optional<RunNotes> ReadRunNotes(const Location& folder);

void WriteRunNotes(const Location& folder, const RunNotes& notes);

// Writes a small file into a notes folder, whole and durably, and makes the folder if need be.
void PutNote(const Location& folder, std::string_view name, std::string_view contents);

}  // namespace shardkeep
