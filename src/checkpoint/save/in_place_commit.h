#pragma once

#include <memory>
#include <string>

#include "checkpoint/save/commit.h"
#include "checkpoint/save/survey.h"

namespace shardkeep {

// The protocol for buckets, for private folders, and for folders that cannot or should not be
// swapped for another.
std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      bool overwrite, Survey survey);

}  // namespace shardkeep
