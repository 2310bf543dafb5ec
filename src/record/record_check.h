// A record's checksum shows only that it is as its writer left it. DecodeRecord calls CheckRecord
// for what loads and tools rely on besides, so that none of them meets a value that no save makes.

#pragma once

#include "tree/contents.h"

namespace shardkeep {

// kCorrupt, naming the first thing that is wrong.
// `originals` is from FindTies.
void CheckRecord(const Contents& record, const std::vector<size_t>& originals);

}  // namespace shardkeep
