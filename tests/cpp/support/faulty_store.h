#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "store/store.h"

namespace shardkeep {

enum class Fault : uint8_t {
  kNone,
  kDie,         // That operation and all later ones fail, as after a power cut or a kill.
  kFailBefore,  // That operation alone fails with EIO, and has no effect.
  kFailAfter,   // That operation alone takes effect, and then fails with EIO.
  kNoSpace,     // From then on all that needs space fails with ENOSPC. Removals work.
  kSkipSync,    // That sync, of a directory or of a file's contents, reports success unperformed.
};

struct FaultPlan {
  Fault fault = Fault::kNone;
  // The operation to strike, counted from 0. For kSkipSync only syncs count.
  int64_t at = 0;
  // Called before each operation, and within each listing of a disk, which then lacks what has
  // gone.
  std::function<void()> on_pause;
};

// How one of several hosts sees a store that they share.
struct HostView {
  std::string name;  // Starts its URLs, so that a host does not wait for another's pending saves.
  bool can_exchange = true;
  Clock* clock = nullptr;  // Null for the store's own.
};

// A multiplier of the seeds that the simulations try: SHARDKEEP_SIMULATION_SEEDS, or else 1.
uint64_t SimulationSeeds();

// Passes operations to another store, counts them, and injects one kind of kStorage failure.
// Every call but `traits` and `Url` is an operation, those of readers and writers too. RemoveAll is
// one for each entry, so that it can stop halfway.
class FaultyStore : public Store {
 public:
  static std::shared_ptr<FaultyStore> Create(std::shared_ptr<Store> inner, FaultPlan plan = {},
                                             HostView host = {});

  virtual int64_t operations() const = 0;
  virtual int64_t syncs() const = 0;

  // The first operation that the fault struck, such as "SyncDirectory run/7". Else empty.
  virtual std::string victim() const = 0;
  bool tripped() const { return !victim().empty(); }
};

}  // namespace shardkeep
