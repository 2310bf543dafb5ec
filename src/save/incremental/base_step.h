// How an incremental save finds and checks the files of an earlier step. The manager keeps a
// BaseStep from one save to the next; Save and Increment call the functions.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "record/hash_file.h"
#include "record/own_files.h"
#include "store/location.h"

namespace shardkeep {

// What an incremental save knows of the step before it, whose files it hopes to share. That step
// may be missing, damaged or another writer's: the save then shares less, and never fails for it.
struct BaseStep {
  std::optional<Location> location;  // In the store of the new step. None for a run's first.
  std::string id;                    // Empty until it has been looked up.
  // This job wrote it or loaded it, so a file that has not been touched since needs no reading.
  bool trusted = false;
  std::optional<bool> can_link;  // Whether the store can share files, once that has been tried.
};

// The id of the save that made `base`. Empty if that was not ours, or its record cannot be read.
std::string IdOf(const BaseStep& base);

// Whether the store of the new `step` can share files. The first time it tries Store::Link in the
// data folder of `item`, which exists, notes the result in `base`, and warns if it is no.
bool CanShareWith(BaseStep& base, const OwnFiles& own, std::string_view item, const Location& step);

// Empty if there is none, or it cannot be read.
HashFile ReadHashes(const OwnFiles& base, std::string_view item);

// For HashFile::File. A hard link has the stamp of its original.
std::string StampOf(const FileInfo& info);

// Reads `chunks` from the file, about `read_bytes` at a time. kCorrupt if any fails its checksum.
void CheckChunks(const Location& file, std::vector<ChunkRef> chunks, uint64_t read_bytes);

// Runs `attempt`, and returns whether it succeeded. If not, it warns that data is written anew.
bool TryToShare(const Location& base, const std::function<void()>& attempt);

}  // namespace shardkeep
