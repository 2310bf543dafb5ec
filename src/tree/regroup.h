// Rebuilds the containers of a tree after leaves were dropped or renamed. ApplySelection decides
// the new names, and calls Regrouped to make a tree of them.

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tree/tree.h"

namespace shardkeep {

// A leaf of an old tree, and its name in a new one.
struct Move {
  size_t leaf = 0;
  std::string name;
};

// The tree that has these leaves under these names, in depth-first order.
//
// The part of a name that changes is cut at its dots, unless the old keys held dots too. A
// container that has the same keys as before keeps its kind and its order. Any other becomes a dict
// if its kind would need them all. kMismatch if a name is taken, or leads through another leaf.
std::vector<Leaf> Regrouped(std::vector<Leaf> leaves, const std::vector<Move>& moves);

// For showing a tree to some depth: cuts the keys of a flat dict at their dots, as safetensors'
// names are meant. What would be inside another leaf stays beside it. Any other tree is left as it
// is.
void NestDottedNames(std::vector<Leaf>& leaves);

}  // namespace shardkeep
