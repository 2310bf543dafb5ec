// The checks of `verify` on the files that hold no arrays. The record is the file that commits a
// checkpoint of ours. The index files, which Orbax reads, are made from it, and so can be compared
// with it. A repair in place uses the same helpers.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "record/record.h"
#include "tree/contents.h"

namespace shardkeep {

// The bytes of an index or metadata file, or nothing if it is missing.
std::optional<std::string> ReadIndexFile(const Location& file);

// Whether this is the record of an item, which is one of the index files of its step.
bool IsRecordOfItem(const Record& record);

// For a checkpoint of ours: adds a problem for each index file whose bytes are not those that the
// record gives, and for the record's copy. Opening has compared the sizes already.
void CheckIndexFiles(const Location& directory, std::vector<Problem>& problems);

// Reads the files that custom handlers wrote, and adds a problem for each that has changed.
void CheckCustomFiles(Checkpoint& checkpoint);

}  // namespace shardkeep
