// Works out which checkpoint a user's path means. A run is a folder of numbered steps, a step is a
// folder of named items, and an item is usually a tree of arrays. OpenCheckpoint and the tools call
// Locate first, so that they accept the path of any of these.

#pragma once

#include <cstdint>
#include <string>

#include "open/attempt.h"
#include "store/location.h"

namespace shardkeep {

enum class PlaceKind : uint8_t {
  kNothing,   // Absent, empty, or not a checkpoint.
  kRun,       // A folder of steps, perhaps none of them committed.
  kStep,      // A folder of items.
  kTree,      // An item of a step, or a tree that was saved on its own, even under a step's name.
  kJsonItem,  // Only Locate tells these, because it takes the step above to know one.
  kFile,      // A checkpoint in a single file of msgpack.
  kModel,     // A safetensors file, or the index of shards, which may be Flax's.
};

// What `location` itself is. Looks at a bounded number of folders and walks none.
PlaceKind Identify(const Location& location);

struct Place {
  Location location;
  PlaceKind kind = PlaceKind::kNothing;  // Never that in a result.
  std::string warning;  // For the newest step of a run: what was passed over, for a reader to log.
};

// What a user means by `location`: itself, the checkpoint that it is a part of, or the only one
// just below it. Otherwise kNotFound, which lists the candidates if there are several. A writer
// that replaces the checkpoint meanwhile causes no such error.
Place Locate(const Location& location);

// The newest committed step of `run`. kNotFound if it has none, or has no MainPrefix.
Place NewestStep(const Location& run);

// Locate, except that a run means its newest step.
Place LocateCheckpoint(const Location& location);

// The version that a reader of `place` starts from, once no live writer is halfway through changing
// it. LocateCheckpoint gave `place` for `location`; if it has gone since, `attempt` starts again.
StoredVersion WatchPlace(const Place& place, const Location& location, ReadAttempt& attempt);

}  // namespace shardkeep
