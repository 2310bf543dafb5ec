// Finds the parts of a step that shardkeep cannot read, so that the tools can say what their
// reports and copies leave out.

#pragma once

#include <string>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// The folders of a step that hold files but none of its leaves: items that a custom handler wrote
// in a format of its own, such as a data loader's state. Empty for what is not a step.
std::vector<std::string> OtherItems(const Checkpoint& checkpoint);

// "loader/, notes/".
std::string FoldersText(const std::vector<std::string>& folders);

// A line that says that these were not loaded, or "" if there are none.
std::string OtherItemsLine(const std::vector<std::string>& folders);

}  // namespace shardkeep
