// Keeps a run from resuming from a local step that is not its own past. Local folders outlive jobs,
// and a host can come back with files from before a rewind, or from a run that had the same path.
// A local step counts only if it passes two tests:
//
//   1. It has the "history" that the run's durable storage names. Each job starts a new history
//      with its first local save, and carries over only the step that it resumed from. Going back
//      on purpose removes the name, and so forgets every local step on every host at once.
//   2. It follows from the durable steps that are there now. Each local step lists its "anchors":
//      the newest durable step at its time, and the one that was then being saved. That catches
//      what a job with no local tier has done since, and steps that were deleted by hand.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/location.h"
#include "tier/share.h"

namespace shardkeep {

struct History {
  std::string name;
  std::string inherited_id;  // Of the local step that it began with, if any.

  bool Has(const Share& share) const { return share.history == name || share.id == inherited_id; }
};

// These take the run's notes folder. A note that is damaged is as none.
std::optional<History> ReadHistory(const Location& notes);
void WriteHistory(const Location& notes, const History& history);
void ForgetHistory(const Location& notes);

// Test 2. `before` is the newest durable step up to the local one, and `has_later` whether there is
// one after it, whose retention may have deleted the anchors.
bool FollowsFrom(const std::vector<Anchor>& anchors, const Anchor& before, bool has_later);

}  // namespace shardkeep
