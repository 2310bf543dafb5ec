// Tells whether a path still holds the save that a reader began with. A checkpoint of ours is known
// by the id in its record. Any other is known by its "marks": the sizes and times of the files that
// every save writes anew. open/attempt.h repeats a read when the version has changed.

#pragma once

#include <string>
#include <vector>

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// What `location` holds now, which may be a folder, a file or nothing.
StoredVersion VersionAt(const Location& location);

// The version that `contents` describes, whose record was read from `directory`. Takes no request.
StoredVersion RecordedVersion(const Location& directory, const Contents& contents);

// Extends the version of a model's index to these files beside it. A new index may have the same
// bytes as the old one, and then only its shards tell a bucket's two models apart.
void AddShards(StoredVersion& index, std::vector<std::string> shards);

// Whether its location still holds `version`.
bool IsCurrent(const StoredVersion& version);

}  // namespace shardkeep
