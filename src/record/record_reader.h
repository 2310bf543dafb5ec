// Opens a checkpoint that shardkeep wrote, from its record (see record.h). ReadRecord fetches the
// record, CompareWithFiles checks it against a listing, and OpenRecorded makes a Checkpoint of it.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "record/record.h"
#include "tree/contents.h"

namespace shardkeep {

// What the files of a checkpoint earn for a Budget, in stored bytes. Index and metadata files count
// in full. Data files pay only for as much memory as they hold, which a load takes anyway.
uint64_t StoredBytesOf(const std::vector<FileInfo>& files);

// Reads the record in `directory`, or its copy if need be, and adds what was wrong to `problems`.
// Nothing if neither file exists; kCorrupt if neither can be decoded.
std::optional<Record> ReadRecord(const Location& directory, std::vector<Problem>& problems);

// The same for a caller that reports no damage: nothing, too, if neither can be decoded.
std::optional<Record> RecordIfReadable(const Location& directory);

// The bytes of an index or metadata file, or nothing if it is missing.
std::optional<std::string> ReadIndexFile(const Location& file);

// Whether this is the record of an item, which is one of the index files of its step.
bool IsRecordOfItem(const Record& record);

// Compares each file's size with the record: a missing or short data file loses its leaves, and a
// missing or damaged index file is a problem that loses nothing.
void CompareWithFiles(const Location& directory, Record& record, std::vector<Problem>& problems);

// The checkpoint that `record` describes. Paths keep their item's name.
Checkpoint OpenRecorded(const Location& directory, Record record, std::vector<Problem> problems);

}  // namespace shardkeep
