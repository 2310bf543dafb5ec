// Removes what killed writers have left: staging folders, the files of saves in place, and drafts.
// Saves, exports, the manager and `shardkeep gc` call these before they need the room.
//
// That a writer is dead is only a guess: it may be paused, or on a clone of this machine. So each
// function first takes away what the writer would need to commit. A wrong guess then fails that
// save, and never leaves a checkpoint without its data.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commit/destination_state.h"
#include "store/location.h"
#include "store/writer_id.h"

namespace shardkeep {

struct Sweep {
  bool dry_run = false;
  // A save is about to fail because of them. Then a minute of silence is enough for our own writers
  // on other hosts, and other programs' folders are left alone.
  bool is_in_the_way = false;
  // Replaces the judgement by process id and silence, for a caller that has ended the writers.
  bool takes_all_for_dead = false;
  // Also looks for other saves' files inside a run's committed steps, at one listing for each.
  bool looks_in_every_step = false;

  bool IsDead(std::string_view id, int64_t modified_ns, const Clock& clock) const;
};

// Removes the staging folders in `parent`, with names that start with `prefix`, whose writers are
// dead, and returns their names.
std::vector<std::string> RemoveDeadStaging(const Location& parent, const std::string& prefix,
                                           const Sweep& sweep = {});

// Removes, of the files below `folder` in `listing`, those of dead writers, unless they belong to
// the checkpoint that is there. Returns whether there were any. Not for a folder with a checkpoint
// whose record is damaged, since nothing then says which files it needs.
bool RemoveDeadSaves(const Location& folder, const std::vector<FileInfo>& listing,
                     const Sweep& sweep = {});

// Removes the drafts of dead writers directly in `folder`, with names that start with `prefix`.
void RemoveDeadDrafts(const Location& folder, const std::string& prefix = "");

// Makes room for a save of about `bytes`: removes what dead writers have left beside `destination`
// and inside it. A failure is only logged.
void RemoveLeftoversAt(const Location& destination, const DestinationState& found, uint64_t bytes);

}  // namespace shardkeep
