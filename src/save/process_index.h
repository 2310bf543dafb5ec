// How process 0 learns where the other processes put their chunks. In the last round of a save each
// sends an encoded index, and process 0 merges them into the contents that it commits.

#pragma once

#include <string>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// The message in which a process tells process 0 what it wrote: the data files and chunks in its
// `contents`, and its per-process leaves.
std::string EncodeProcessIndex(const Contents& contents);

// Adds the parts of processes 1 and up to process 0's `contents`; `parts[0]` is not read.
void MergeProcessIndexes(Contents& contents, const std::vector<std::string>& parts);

}  // namespace shardkeep
