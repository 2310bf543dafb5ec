// Shares out the writing of arrays that several processes hold, so that each chunk is written
// exactly once. PlanWrites runs it on every process, with no communication.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "array/zarr.h"
#include "save/plan/chunking.h"

namespace shardkeep {

// Decides which process writes each chunk. All chunks that the same processes hold are laid end to
// end, shard after shard, and each of those processes takes one equal stretch. So replicated state
// is shared out evenly and yet in whole shards, apart from the two ends of a stretch.
//
// A process looks only at the shards that it holds, so its work does not grow with the job, yet all
// come to the same result. Each calls Count for every array, and then Assign in the same order.
class ChunkAssigner {
 public:
  ChunkAssigner(int rank, int processes) : rank_(rank), processes_(processes) {}

  // `placement` outlives the assigner, and its holders do not change.
  void Count(const ZarrArray& array, const Placement& placement);

  // The chunks of `array` that this process writes, ascending.
  std::vector<int64_t> Assign(const ZarrArray& array, const Placement& placement);

 private:
  // What some processes hold in common.
  struct Common {
    uint64_t holders = 0;
    uint64_t own_place = 0;  // Among the holders.
    uint64_t bytes = 0;
    uint64_t assigned_bytes = 0;
  };
  using HeldShards = std::vector<std::pair<int64_t, Common*>>;

  const HeldShards& HeldOf(const Placement& placement);
  template <typename Visit>
  void ForEachHeldChunk(const ZarrArray& array, const Placement& placement, Visit visit);

  int rank_;
  int processes_;
  std::map<std::pair<std::string, std::vector<int>>, Common> common_;  // By numbering and holders.
  std::map<const Placement*, HeldShards> held_;
};

}  // namespace shardkeep
