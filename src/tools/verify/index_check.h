// The checks of `verify` on the files that hold no arrays. The record is the file that commits a
// checkpoint of ours. The index files, which Orbax reads, are made from it, and so can be compared
// with it.

#pragma once

#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// For a checkpoint of ours: adds a problem for each index file whose bytes are not those that the
// record gives, and for the record's copy. Opening has compared the sizes already.
void CheckIndexFiles(const Location& directory, std::vector<Problem>& problems);

// Reads the files that custom handlers wrote, and adds a problem for each that has changed.
void CheckCustomFiles(Checkpoint& checkpoint);

}  // namespace shardkeep
