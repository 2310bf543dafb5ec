// Works out what an export writes, before any data moves: the rules run backward, and the template,
// if there is one, takes the place that a load gives its target. ExportModel writes the result.

#pragma once

#include <optional>
#include <vector>

#include "load/window_part.h"
#include "rules/apply.h"
#include "tools/convert/convert.h"
#include "tree/match.h"

namespace shardkeep {

struct ModelOptions : ConvertOptions {
  // A model whose names, shapes and dtypes the new one is to have.
  std::optional<Location> template_model;
  // `keep_missing` takes what the tree lacks from the template. `ignore_extra` leaves out what has
  // no place in the model.
  MatchOptions match;
};

struct ModelPlan {
  Contents contents;                 // The tensors, in the order in which they are written.
  std::vector<ArraySource> sources;  // For each, a leaf of the tree or of the template.
  std::vector<TiedLeaf> tied;
  std::vector<Path> left_out;
};

// Changes `tree`, to which the result refers, as it does to `like`. That is the opened template, or
// null. kMismatch if a leaf would be left out, a tensor of the template has no source, or as for
// ApplyRules.
ModelPlan PlanModel(Checkpoint& tree, const Checkpoint* like, const ModelOptions& options);

}  // namespace shardkeep
