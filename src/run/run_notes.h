// What a run remembers from one job to the next: its rules, what it ranks by, what its checkpoints
// have cost, and whether it has finished. Each step has the notes in its record, as they were when
// it was saved. So they commit with it, and survive any copy of the steps.
//
// What comes after a step's commit, such as the finish, goes into a file in the run's "notes
// folder", beside the files of added_metrics.h and holds.h. Most runs have none until they finish.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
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

  // A later step shows that the run has been taken up again.
  bool HasFinished(int64_t latest_step) const { return finished_at >= latest_step; }
};

// Steps of several prefixes are several runs, which may share a folder, so each has its own.
Location NotesFolder(const Location& run, std::string_view prefix);

std::string EncodeRunNotes(const RunNotes& notes);

// The later of the notes in `folder` and those of the latest step, `of_step`, which may be empty.
// Nothing if there are none. Any that are damaged or refused are warned of, and do not count.
std::optional<RunNotes> ReadRunNotes(const Location& folder, std::string_view of_step = "");

void WriteRunNotes(const Location& folder, const RunNotes& notes);

}  // namespace shardkeep
