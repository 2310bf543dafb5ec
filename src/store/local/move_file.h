// Store::MoveFile for the local store: gives a finished file its final name, as atomically as the
// mount allows.

#pragma once

#include <string>

#include "store/store.h"

namespace shardkeep {

// Takes absolute paths. `renames` is what the mount can do.
void MoveLocalFile(const std::string& from, const std::string& to, PutMode mode, Renames renames);

}  // namespace shardkeep
