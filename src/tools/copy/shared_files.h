// Keeps the sharing of an incremental run in a copy of it. The hash files say which data file of
// one step has all that a data file of the next needs, at the same places. So sharing is found
// without reading any data, and also where the source has lost it, as in a bucket or after `cp -r`.

#pragma once

#include <map>
#include <span>
#include <string>

#include "store/location.h"

namespace shardkeep {

// For each data file of `step` that one of `base` can stand in for, the path of that. Both are
// relative to their steps. `files` is a Walk of `step`.
std::map<std::string, std::string> FilesSharedWith(const Location& base, const Location& step,
                                                   std::span<const FileInfo> files);

}  // namespace shardkeep
