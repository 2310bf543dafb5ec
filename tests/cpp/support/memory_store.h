#pragma once

#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "store/store.h"

namespace shardkeep {

struct MemoryStoreOptions {
  // Without `keeps_directories` it is a bucket: a file appears when it is finished, and every
  // change is durable at once.
  StoreTraits traits;
  bool can_exchange = true;
  Renames renames = Renames::kFolders;
  Clock* clock = &Clock::System();
};

inline StoreAbilities AbilitiesOf(bool is_bucket) {
  return is_bucket ? kBucketAbilities : StoreAbilities();
}

// A store in memory that makes durable only what Store promises to.
class MemoryStore : public Store {
 public:
  static std::shared_ptr<MemoryStore> Create(const MemoryStoreOptions& options = {});

  // Leaves what a disk could hold after losing power. Seed 0 drops all that was not synced. Any
  // other keeps some of it: parts of unsynced files, and unsynced changes to directories, each
  // whole and in any order, except that changes to one name keep theirs.
  virtual void PowerCut(uint64_t seed = 0) = 0;
};

// A set of abilities that real storage has, for the simulations.
struct StorageKind {
  std::string name;
  MemoryStoreOptions options;

  // It is used by one thread at a time, so that a seed gives one order of operations.
  std::shared_ptr<MemoryStore> Create() const;
};

inline void PrintTo(const StorageKind& kind, std::ostream* out) { *out << kind.name; }

std::vector<StorageKind> StorageKinds();

}  // namespace shardkeep
