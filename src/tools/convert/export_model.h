// `shardkeep export` and `sk.export`: writes weights as a model to publish, by the rules that would
// import it. Process 0 streams the files. With several processes:
//   1. Process 0 plans the export, and all learn of any mistake.
//   2. If arrays are spread over the processes, all save their shards of those to a staging folder
//      beside the model. So no array is gathered, and a process that fails holds up nobody.
//   3. Process 0 writes the model, and tells the others every few seconds that it is still at work.
//   4. It removes the staging folder, and all return the same report or throw the same error.

#pragma once

#include <cstddef>
#include <functional>
#include <variant>
#include <vector>

#include "group/group.h"
#include "tools/convert/model_plan.h"
#include "tools/convert/model_producer.h"

namespace shardkeep {

// A tree in the memory of the processes. Arrays are numbered by their place in `leaves`.
struct TreeToExport {
  std::vector<Leaf> leaves;
  std::vector<size_t> spread;  // The arrays of which this process lacks some shard.
  FetchBox fetch;              // For the others.
  // Collective: saves these arrays as a list, in a checkpoint in `folder`.
  std::function<void(const Location& folder, const std::vector<size_t>& arrays)> stage;
};

// `out` is a folder, which gets model.safetensors and the template's other files, or a name that
// ends in .safetensors. A model above the maximum shard size, by default 5 GB, gets shards and an
// index. Only process 0 needs the template.
ConvertReport ExportModel(const std::variant<Location, TreeToExport>& source, const Location& out,
                          const ModelOptions& options, Group& group);

}  // namespace shardkeep
