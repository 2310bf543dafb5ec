// Draws the tree of an opened checkpoint, as text for a terminal and as HTML for a notebook. It
// reads no array data.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "terminal/text_layout.h"
#include "tree/contents.h"

namespace shardkeep {

struct TreeLimits {
  size_t depth = kMaxTreeDepth;
  size_t rows = SIZE_MAX;  // Deep levels are folded first, and then the end is cut off.
};

// The checkpoint as a tree with each leaf's type, shape, sharding and size.
std::string TreeText(const Checkpoint& checkpoint, const TreeLimits& limits, const Theme& theme);

// The same as a fragment of HTML.
std::string TreeHtml(const Checkpoint& checkpoint, const TreeLimits& limits);

// "P('data', None)", "cpu:0", or "" if the array has no sharding.
std::string ShardingText(const Array& array);

// "data=2, model=4".
std::string MeshText(const Sharding& sharding);

}  // namespace shardkeep
