// The entry point for reading one tree from Orbax's or Flax's files, used when there is no usable
// shardkeep record. It reads metadata only, and returns a Checkpoint that says where each chunk is
// and what is damaged. open_tree.cc lists the steps.

#pragma once

#include "tree/contents.h"

namespace shardkeep::orbax {

// What is known about a tree from outside its folder.
struct TreeContext {
  // Its step was written by a release that stores every chunk, even one of zeros.
  bool from_recent_release = false;
  // Its save was never committed, so whatever is not listed may never have been written.
  bool unfinished = false;
  // It has records of ours that cannot be read, which has been reported.
  bool has_bad_records = false;
};

// Opens the tree in `directory` from Orbax's files. kCorrupt if no leaf at all can be made out.
Checkpoint OpenTree(const Location& directory, const TreeContext& context);

// Opens a single msgpack file, as Flax wrote them. kCorrupt if no leaf at all can be made out.
Checkpoint OpenMsgpackFile(const Location& file);

}  // namespace shardkeep::orbax
