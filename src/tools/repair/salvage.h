// Plans a repair to a new folder: which leaves of a damaged checkpoint can be copied, and which
// lost ones a second checkpoint, the donor, can supply. Repair passes the result to CopyLeaves.

#pragma once

#include <vector>

#include "tools/convert/copy.h"

namespace shardkeep {

// What can be saved of a checkpoint. The paths in the two lists are the source's, as it was opened.
struct Salvage {
  CopyInput input;
  std::vector<Path> filled;
  std::vector<Path> lost;
};

// Opens the checkpoint that is to supply the lost leaves of `source`, with paths that match its.
Checkpoint OpenDonor(const Location& location, const Checkpoint& source);

// Takes the whole leaves of `source`, and for each lost one the leaf of `donor` (which may be null)
// with the same keys, if that reads well and is of the same type. `donor` is left with those alone.
//
// A step keeps its items. A sequence or a named tuple that loses a child becomes a dict, so that
// the others keep their keys. The result points into both checkpoints.
Salvage PlanSalvage(const Checkpoint& source, Checkpoint* donor, const Progress& on_progress);

}  // namespace shardkeep
