#include "save/plan/transfer_plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace shardkeep {
namespace {

// JAX and NumPy take about 3 KiB to show one shard, so this bounds a window of small ones.
constexpr size_t kMaxWindowUnits = 1024;
// A window of this many blocks for each thread keeps them all busy. More would only take memory.
constexpr uint64_t kWindowBlocksPerThread = 2;
// A piece is at most this part of a window, which keeps it small beside a device's memory.
constexpr uint64_t kMinPiecesPerWindow = 4;

bool StraddlesShards(const ZarrArray& zarr, const Dims& shard) {
  for (size_t axis = 0; axis < shard.size(); ++axis) {
    if (shard[axis] < zarr.shape[axis] && shard[axis] % zarr.chunk_shape[axis] != 0) return true;
  }
  return false;
}

}  // namespace

int64_t TransferPlan::Route::rounds_per_shard() const {
  return pieces ? (pieces->size() + round_replicas - 1) / round_replicas : 1;
}

int64_t TransferPlan::Route::UnitOf(int64_t position, int64_t piece) const {
  return position / round_shards * rounds_per_shard() + piece / round_replicas;
}

const TransferPlan::Route& TransferPlan::RouteOf(
    const ZarrArray& zarr, const std::shared_ptr<const Placement>& placement) {
  const uint64_t item_size = ItemSize(zarr.dtype);
  const std::tuple key(placement.get(), zarr.shape, item_size);
  if (const auto known = routes_.find(key); known != routes_.end()) return known->second;

  Route route{placement, Grid(zarr.shape, placement->shard_shape), placement->HeldBy(rank_)};
  const uint64_t window_bytes = memory_.transfer_bytes / 2;
  const uint64_t shard_bytes = Volume(placement->shard_shape) * item_size;
  if (placement->residence != Residence::kHost) route.unit_bytes = shard_bytes;
  if (placement->residence == Residence::kDevice &&
      shard_bytes > std::max(window_bytes, zarr.chunk_bytes())) {
    // A chunk that straddles two shards can need two pieces of one and a piece of the other.
    const uint64_t round_bytes =
        StraddlesShards(zarr, placement->shard_shape) ? memory_.transfer_bytes / 3 : window_bytes;
    // A piece has one chunk or more, so a small limit leaves room for only some of the devices.
    const auto devices =
        static_cast<int64_t>(std::max<uint64_t>(round_bytes / zarr.chunk_bytes(), 1));
    route.round_shards = std::min(std::ssize(route.held), devices);
    route.round_replicas =
        std::min<int64_t>(placement->local_replicas, devices / route.round_shards);
    const uint64_t piece_bytes =
        round_bytes /
        std::max<uint64_t>(route.round_shards * route.round_replicas, kMinPiecesPerWindow);
    route.pieces.emplace(placement->shard_shape, zarr.chunk_shape,
                         std::max(piece_bytes, zarr.chunk_bytes()) / item_size);
    route.unit_bytes = round_bytes;
  }
  return routes_.emplace(key, std::move(route)).first->second;
}

// Ascending. Notes the pieces as wanted.
std::vector<TransferPlan::Unit> TransferPlan::UnitsOf(size_t leaf, const Route& route,
                                                      const Box& chunk) {
  std::vector<Unit> units;
  route.shards.ForEachOverlap(chunk, [&](int64_t index) {
    const auto held = std::ranges::lower_bound(route.held, index);
    SK_CHECK(held != route.held.end() && *held == index);
    const int64_t position = held - route.held.begin();
    if (!route.pieces) return units.push_back({leaf, position, &route});
    const Box shard = route.shards.Cell(index);
    Box inside = Intersect(shard, chunk).value();
    std::ranges::transform(inside.origin, shard.origin, inside.origin.begin(), std::minus());
    route.pieces->ForEachOverlap(inside, [&](int64_t piece) {
      wanted_pieces_.emplace(leaf, position, piece);
      units.push_back({leaf, route.UnitOf(position, piece), &route});
    });
  });
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

// Makes the last window have `units`, after starting another if they do not fit.
void TransferPlan::Admit(const std::vector<Unit>& units, BlockPacker& packer) {
  const auto is_new = [&](const Unit& unit) {
    return !std::ranges::binary_search(windows_.back().units, unit);
  };
  const size_t added = std::ranges::count_if(units, is_new);
  const uint64_t unit_bytes = units[0].route->unit_bytes;
  const Needs& last = windows_.back();
  const bool is_full = last.units.size() + added > kMaxWindowUnits ||
                       last.unit_bytes + added * unit_bytes > memory_.transfer_bytes / 2 ||
                       last.unit_bytes >= kWindowBlocksPerThread * threads_ * memory_.block_bytes;
  // One chunk that straddles two large units overfills a window, which then takes no others.
  const bool is_overfull =
      last.unit_bytes > memory_.transfer_bytes / 2 && units.size() < last.units.size();
  if (added > 0 ? is_full && !last.units.empty() : is_overfull) {
    packer.CloseBlock();
    windows_.back().end_block = packer.closed_blocks();
    windows_.emplace_back();
  }
  Needs& window = windows_.back();
  for (const Unit& unit : units) {
    if (!is_new(unit)) continue;
    window.units.insert(std::ranges::lower_bound(window.units, unit, std::less()), unit);
    window.unit_bytes += unit_bytes;
  }
}

void TransferPlan::Pack(size_t leaf, const ZarrArray& zarr,
                        const std::shared_ptr<const Placement>& placement,
                        const std::vector<int64_t>& chunks, const std::string& item,
                        BlockPacker& packer) {
  if (chunks.empty()) return;
  const Route& route = RouteOf(zarr, placement);
  const Grid grid = zarr.grid();
  std::vector<std::pair<std::vector<Unit>, int64_t>> needs;
  needs.reserve(chunks.size());
  for (const int64_t index : chunks) {
    needs.emplace_back(UnitsOf(leaf, route, grid.ClippedCell(index)), index);
  }
  std::ranges::stable_sort(needs, {}, [](const auto& each) {
    return std::pair(each.first.back().number, each.first.front().number);
  });
  for (const auto& [units, index] : needs) {
    Admit(units, packer);
    packer.Add(item, {leaf, index}, zarr.chunk_bytes());
  }
}

// The units of a window that its neighbour, which may lie beyond either end, does not have.
std::vector<TransferPlan::Unit> TransferPlan::OnlyIn(size_t step, size_t other) const {
  if (other >= windows_.size()) return windows_[step].units;
  std::vector<Unit> units;
  std::ranges::set_difference(windows_[step].units, windows_[other].units,
                              std::back_inserter(units));
  return units;
}

// Whether the transfers of a window start while the one before is captured.
bool TransferPlan::StartsEarly(size_t step) const {
  if (step == 0 || step == windows_.size()) return false;
  uint64_t bytes = windows_[step - 1].unit_bytes;
  for (const Unit& unit : OnlyIn(step, step - 1)) bytes += unit.route->unit_bytes;
  return bytes <= memory_.transfer_bytes;
}

// Adds the unit to `transfers`, and what will arrive of it to `regions`.
void TransferPlan::Describe(const Unit& unit, std::vector<Transfer>& transfers,
                            std::vector<Region>& regions) const {
  const Route& route = *unit.route;
  if (!route.pieces) {
    if (transfers.empty() || transfers.back().leaf != unit.leaf) transfers.push_back({unit.leaf});
    transfers.back().shards.push_back(unit.number);
    return regions.push_back({unit.leaf, route.shards.Cell(route.held[unit.number])});
  }
  Transfer round{.leaf = unit.leaf, .piece_shape = route.pieces->piece_shape()};
  const int64_t first = unit.number / route.rounds_per_shard() * route.round_shards;
  const int64_t end = std::min(first + route.round_shards, std::ssize(route.held));
  for (int64_t position = first; position < end; ++position) {
    for (int64_t replica = 0; replica < route.round_replicas; ++replica) {
      const int64_t piece = unit.number % route.rounds_per_shard() * route.round_replicas + replica;
      round.shards.push_back(position);
      round.starts.emplace_back();
      if (!wanted_pieces_.contains({unit.leaf, position, piece})) continue;
      Box part = route.pieces->Part(piece);
      round.starts.back() = part.origin;
      const Box shard = route.shards.Cell(route.held[position]);
      std::ranges::transform(part.origin, shard.origin, part.origin.begin(), std::plus());
      regions.push_back({unit.leaf, std::move(part)});
    }
  }
  transfers.push_back(std::move(round));
}

std::vector<Region> TransferPlan::RegionsOf(const std::vector<Unit>& units) const {
  std::vector<Transfer> transfers;
  std::vector<Region> regions;
  for (const Unit& unit : units) Describe(unit, transfers, regions);
  return regions;
}

TransferStep TransferPlan::Step(size_t step) const {
  TransferStep result{.end_block = windows_.at(step).end_block};
  result.arriving = RegionsOf(OnlyIn(step, step - 1));
  result.done = RegionsOf(OnlyIn(step, step + 1));
  std::vector<Region> regions;
  for (const size_t window : {step, step + 1}) {
    const bool starts_now = StartsEarly(window) == (window != step);
    if (!starts_now) continue;
    for (const Unit& unit : OnlyIn(window, window - 1)) Describe(unit, result.to_start, regions);
  }
  return result;
}

}  // namespace shardkeep
