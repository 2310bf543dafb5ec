// Repairs a checkpoint whose arrays are whole but whose index or metadata files are not. Repair
// calls PlanInPlaceRepair, shows the plan with Describe, and, unless it is a dry run, calls Apply.

#pragma once

// A repair in place: new index and metadata files that point at the data where it lies.

#include <string>
#include <vector>

#include "formats/orbax/index/tree_index.h"
#include "tree/contents.h"

namespace shardkeep {

struct InPlaceRepair {
  // Each is durable before the next begins. The checkpoint reads at least as well after any part
  // of a stage as it did before.
  struct Stage {
    std::vector<NamedBytes> written;
    std::vector<std::string> removed;
  };

  Location directory;  // What all paths are relative to.
  std::vector<Stage> stages;
  std::vector<NamedBytes> originals;  // Of the files that are replaced or removed.
  std::string originals_folder;       // A new one.
  std::string obstacle;               // If set, why there are no stages.

  // These leave out what is so already.
  void AddWrites(std::vector<NamedBytes> files);
  void AddRemovals(const std::vector<std::string>& paths);
};

// `checkpoint` has been examined. Writes nothing.
InPlaceRepair PlanInPlaceRepair(const Checkpoint& checkpoint);

// A line for each file.
std::vector<std::string> Describe(const InPlaceRepair& repair);

void Apply(const InPlaceRepair& repair);

// Adds the stages for a tree or a step that Orbax wrote, and that has lost nothing.
// Returns the folder of one item of a step, or "" for a tree.
std::string PlanOrbaxRepair(const Checkpoint& checkpoint, InPlaceRepair& repair);

}  // namespace shardkeep
