#pragma once

#include <optional>
#include <string>
#include <vector>

#include "record/record.h"
#include "tree/contents.h"

namespace shardkeep {

// The bytes of an index or metadata file, or nothing if it is missing.
std::optional<std::string> ReadIndexFile(const Location& file);

// Whether this is the record of an item, which is itself derived from that of its step.
bool IsRecordOfItem(const Record& record);

// For a checkpoint of ours: adds a problem for each derived file whose bytes are not those that the
// record gives, and for the record's copy. Opening has compared the sizes already.
void CheckIndexFiles(const Location& directory, std::vector<Problem>& problems);

// Reads the files that custom handlers wrote, and adds a problem for each that has changed.
void CheckCustomFiles(Checkpoint& checkpoint);

}  // namespace shardkeep
