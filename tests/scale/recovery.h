#pragma once

#include <cstdint>

namespace shardkeep {

// Prints what the local tier, and a load together, cost a job whose processes are each a host and
// each save `share_bytes`.
void SimulateRecovery(int processes, uint64_t share_bytes);

}  // namespace shardkeep
