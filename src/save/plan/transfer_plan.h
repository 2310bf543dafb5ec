// Schedules the copies from devices to the host, so that a save needs only a bounded part of its
// arrays in host memory at a time. PlanWrites fills a TransferPlan. The Python side, which alone
// can ask JAX for the copies, then carries out each TransferStep in turn.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "array/piece_grid.h"
#include "base/thread_pool.h"
#include "save/plan/block_packer.h"
#include "save/plan/plan.h"

namespace shardkeep {

// Shards of one array that the caller is to bring into host memory.
struct Transfer {
  size_t leaf = 0;
  // Positions among the shards that this process holds, in C order. In a transfer of pieces, one
  // that comes again is to be taken from another replica.
  std::vector<int64_t> shards;
  // Empty for whole shards. Otherwise one piece is cut from each at its start, all in one call.
  Dims piece_shape;
  // Nothing where no piece is wanted: the call keeps the same devices, and so compiles only once.
  std::vector<std::optional<Dims>> starts;
};

// One turn of the loop in which the caller hands over shards:
//   1. Start the transfers `to_start`. Most are the next step's, and run during this one.
//   2. Await the oldest started pieces, one for each region of `arriving`, and add them to the
//      sources. A piece starts at its region's origin, and may extend beyond it.
//   3. Capture the blocks up to `end_block`.
//   4. Drop the pieces of the regions that are `done`.
struct TransferStep {
  std::vector<Transfer> to_start;
  std::vector<Region> arriving;
  size_t end_block = 0;
  std::vector<Region> done;
};

// Plans how a save gets the arrays whose placement has a residence.
//
// The blocks of the write plan are divided into windows, each of which needs at most half of
// MemoryPlan::transfer_bytes, so that the next can be on its way. A shard moves whole if it fits
// that half. A larger one is cut on its device, a round at a time: one piece from each local
// device. A window has one round at most, so a device never holds more than two pieces.
class TransferPlan {
 public:
  TransferPlan(const MemoryPlan& memory, int rank) : memory_(memory), rank_(rank) {}

  // For PlanWrites, leaf after leaf: packs this process's `chunks` in the order in which they will
  // arrive, and ends a block wherever a window ends.
  void Pack(size_t leaf, const ZarrArray& zarr, const std::shared_ptr<const Placement>& placement,
            const std::vector<int64_t>& chunks, const std::string& item, BlockPacker& packer);
  // After the last leaf, with the number of blocks.
  void Finish(size_t blocks) { windows_.back().end_block = blocks; }

  // At least 1. The last step captures the last block, whatever arrays that is of.
  size_t steps() const { return windows_.size(); }
  TransferStep Step(size_t step) const;

 private:
  // How the arrays of one shape and placement move.
  struct Route {
    std::shared_ptr<const Placement> placement;
    Grid shards;
    std::vector<int64_t> held;
    std::optional<PieceGrid> pieces;  // Nothing if the shards move whole.
    int64_t round_shards = 1;         // A round takes pieces from this many shards,
    int64_t round_replicas = 1;       // and from this many replicas of each.
    uint64_t unit_bytes = 0;          // What one shard, or one round, counts for in a window.

    int64_t rounds_per_shard() const;
    int64_t UnitOf(int64_t position, int64_t piece) const;
  };
  // A whole shard, or a round.
  struct Unit {
    size_t leaf = 0;
    int64_t number = 0;
    const Route* route = nullptr;

    auto operator<=>(const Unit&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct Needs {
    size_t end_block = 0;
    std::vector<Unit> units;  // Ascending.
    uint64_t unit_bytes = 0;
  };

  const Route& RouteOf(const ZarrArray& zarr, const std::shared_ptr<const Placement>& placement);
  std::vector<Unit> UnitsOf(size_t leaf, const Route& route, const Box& chunk);
  void Admit(const std::vector<Unit>& units, BlockPacker& packer);
  std::vector<Unit> OnlyIn(size_t step, size_t other) const;
  bool StartsEarly(size_t step) const;
  void Describe(const Unit& unit, std::vector<Transfer>& transfers,
                std::vector<Region>& regions) const;
  std::vector<Region> RegionsOf(const std::vector<Unit>& units) const;

  MemoryPlan memory_;
  int rank_;
  uint64_t threads_ = ComputeThreads();
  std::map<std::tuple<const Placement*, Dims, uint64_t>, Route> routes_;
  // Leaf, position and piece. Other processes write the rest of a replicated shard.
  std::set<std::tuple<size_t, int64_t, int64_t>> wanted_pieces_;
  std::vector<Needs> windows_{1};
};

}  // namespace shardkeep
