// The checks of `shardkeep doctor` that need only a store. They run the engine's own saves, loads
// and file operations, and report what those did. RunDoctor calls them.

#pragma once

#include <cstdint>

#include "store/location.h"
#include "tools/doctor/check.h"

namespace shardkeep {

// Reports `commit`, `direct_io`, `links` and `throughput`, the last on `size_bytes` of arrays and
// in bounded memory. Each works in a folder of its own below `scratch`, and removes it. An Error in
// a check fails that check; only an interrupt is thrown.
void CheckStorage(const Location& scratch, uint64_t size_bytes, const CheckSink& report);

}  // namespace shardkeep
