// A local step, presented as an ordinary read-only checkpoint, so that every reader can load it.
// Each read goes to the first place that has the bytes: this host's folder, a peer that holds the
// file's share, or the durable storage if that has the same save. A reader that finds a bad
// checksum tries the others through Store::OpenPlace.

#pragma once

#include <memory>

#include "peer/peers.h"
#include "tier/hosts.h"
#include "tier/local_folder.h"
#include "tier/survey.h"

namespace shardkeep {

struct StepPlaces {
  LocalStep step;
  LocalFolder folder;
  std::shared_ptr<const Hosts> hosts;
  int rank = 0;
  std::shared_ptr<Peers> peers;
  Location durable_run;
};

// Reads the record. kCorrupt, here or in a later read, if no place has something intact; a failure
// of the durable storage stays kStorage. Handlers read their files by path, so those are first
// fetched into this host's folder, unless the durable storage has them.
Location OpenLocalStep(StepPlaces places);

}  // namespace shardkeep
