#pragma once

#include <memory>
#include <string>

#include "commit/commit.h"
#include "commit/destination_state.h"

namespace shardkeep {

// The protocol for buckets, for private folders, and for folders that cannot or should not be
// swapped for another.
std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      bool overwrite, Survey survey);

}  // namespace shardkeep
