#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <utility>
#include <vector>

#include "array/zarr.h"
#include "checkpoint/save/chunking.h"

namespace shardkeep {

// Decides who writes each chunk: of the processes that hold it, the one that has been given the
// fewest bytes of all that they hold in common. So a process looks only at the shards that it
// holds, and its work does not grow with the job, yet all come to the same result.
class Dealer {
 public:
  Dealer(int rank, int processes) : rank_(rank), processes_(processes) {}

  // The chunks of `array` that this process writes, ascending. Every process must pass the same
  // arrays in the same order. `placement` outlives the dealer, and its holders do not change.
  std::vector<int64_t> Deal(const ZarrArray& array, const Placement& placement);

 private:
  using Given = std::pair<uint64_t, int>;  // Bytes, and the rank.
  using Circle = std::priority_queue<Given, std::vector<Given>, std::greater<>>;
  using HeldShards = std::vector<std::pair<int64_t, Circle*>>;

  const HeldShards& HeldOf(const Placement& placement);

  int rank_;
  int processes_;
  std::map<std::vector<int>, Circle> circles_;  // By the ranks that hold something together.
  std::map<const Placement*, HeldShards> held_;
};

}  // namespace shardkeep
