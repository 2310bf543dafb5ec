#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "store/location.h"

namespace shardkeep {

// Looks for a well-known reason why `file` is missing (no size), too short or unreadable: a Git LFS
// pointer, a web page or an unfinished download in its place. Returns a sentence that gives the
// reason and the remedy, or "". It lists the file's folder, so ask about a few files, not
// thousands.
std::string ExplainBadFile(const Location& file, std::optional<uint64_t> size_on_disk);

}  // namespace shardkeep
