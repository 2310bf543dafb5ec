// The first half of every read: turns a path into a Checkpoint, which describes the tree and where
// its arrays are stored. What it returns is one version, whatever other processes do meanwhile. To
// go on and read the arrays of that version, use load/load.h.

#pragma once

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

struct OpenOptions {
  // Do not list a checkpoint of ours that has very many data files, as every process of a large job
  // would otherwise. A file that is missing or short then shows only when it is read.
  bool skip_long_listing = false;
  // Wait for a commit in place to write its index files, as a reader that judges them must.
  bool needs_index_files = false;
};

// Opens whatever `location` is: a run (its newest committed step), a step, an item or a single
// file, from any writer. Reads indexes and metadata, but no array data.
//
// Damage that leaves the tree known comes back in `problems`. kCorrupt means that not even the tree
// could be worked out, and kNotFound that there is no checkpoint there.
Checkpoint OpenCheckpoint(const Location& location, const OpenOptions& options = {});

}  // namespace shardkeep
