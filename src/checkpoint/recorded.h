#pragma once

#include <optional>
#include <vector>

#include "checkpoint/contents.h"
#include "checkpoint/record.h"

namespace shardkeep {

// Reads the record in `directory`, or its copy if need be, and adds what was wrong to `problems`.
// Nothing if neither file exists; kCorrupt if neither can be decoded.
std::optional<Record> ReadRecord(const Location& directory, std::vector<Problem>& problems);

// Opens the checkpoint that `record` describes, comparing each file's size with it: a missing or
// short data file loses its leaves, and a faulty derived file is a problem that loses nothing.
// Paths keep their item's name.
Checkpoint OpenRecorded(const Location& directory, Record record, std::vector<Problem> problems);

}  // namespace shardkeep
