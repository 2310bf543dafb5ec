// The one place where code outside the engine takes part in a save. Programs written for Orbax need
// it, for handlers that write files of their own and for layouts other than ours; see
// orbax_extras/. The class itself is the extension of an ordinary save, and does nothing.
//
// Save calls the methods in the order in which they stand here, on every process.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string_view>

#include "group/group.h"
#include "save/destination.h"
#include "save/plan/plan.h"

namespace shardkeep {

class SaveExtension {
 public:
  struct Rules {
    bool compares_text = true;  // Whether strings and JSON items must be equal on all processes.
    bool among_others = false;  // The destination may hold files that are no checkpoint. They stay.
    bool in_place = false;      // See Commit::Options.
    const std::map<size_t, uint64_t>* chunk_bytes = nullptr;  // See PlanOptions.
  };

  virtual ~SaveExtension() = default;

  virtual Rules rules() const { return {}; }
  // May change who holds each array, and the compression that memory is planned for.
  virtual void BeforePlanning(const Contents& /*contents*/, Placements& /*placements*/,
                              Compression& /*compression*/) {}
  // May change the codecs of arrays, or refuse the tree. `contents` lives as long as the save.
  virtual void AfterPlanning(Contents& /*contents*/) {}

  // Whether TakeBlock takes the blocks of this item, which then has no data folder.
  virtual bool TakesBlocksOf(std::string_view /*item*/) const { return false; }
  // Once this process has joined the destination at `location`.
  virtual void Open(const Location& /*location*/, const Destination& /*destination*/,
                    bool /*is_one_of_private_folders*/) {}
  // With several processes, once all have joined. May run a round of its own.
  virtual void AfterJoining(Group& /*group*/, const Sources& /*host_arrays*/) {}
  // Stores the chunks of `block`, which are at `places` in `bytes`, and returns true; or returns
  // false to have them go into a data file. Thread-safe.
  virtual bool TakeBlock(const Block& /*block*/, std::span<const ChunkRef> /*places*/,
                         Bytes /*bytes*/) {
    return false;
  }

  // May run a round of its own. `finish_data` waits for this process's data files, and lists them
  // and their chunks in the contents.
  virtual void BeforeIndexing(Group& /*group*/, const Destination& /*destination*/,
                              const std::function<void()>& /*finish_data*/) {}
  // On process 0 only.
  virtual void BeforeCommit(bool /*overwrite*/) {}
  // Only where the process owns its folder: after the commit, or after the save's other files have
  // been removed.
  virtual void CleanUp(bool /*committed*/) {}
  // After the commit: the custom handlers' files that this process has listed in the contents.
  virtual std::vector<FileDigest> OwnCustomFiles() const { return {}; }
};

}  // namespace shardkeep
