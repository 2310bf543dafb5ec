#pragma once

// Paths of leaves, compared between checkpoints. As in a load, only the text of keys counts.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// Unlike a name, it differs between any two paths. That of a path starts with those of its parents.
std::string IdentityOf(std::span<const Key> path);

// For each leaf of `a`, the leaf of `b` with its keys or, failing that, its dotted name; or null.
std::vector<const Leaf*> PairLeaves(const std::vector<Leaf>& a, const std::vector<Leaf>& b);

// Makes the leaves of a tree those of the item `item` of a step.
void PutUnder(const std::string& item, std::span<Leaf> leaves);

}  // namespace shardkeep
