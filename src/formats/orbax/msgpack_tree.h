// Flax and early Orbax releases store a tree in one MessagePack file, with a placeholder for each
// value that is kept elsewhere. Opening such a checkpoint calls ReadMsgpackTree to list the leaves
// and find their bytes in that file.

#pragma once

#include <string>
#include <vector>

#include "formats/orbax/structure.h"
#include "tree/contents.h"

namespace shardkeep::orbax {

// The tree in a msgpack file of Flax or of an early Orbax release.
struct MsgpackTree {
  // A placeholder has Source::kEither. An array's chunks have no codec and point into the file.
  std::vector<Slot> slots;
  // If not empty, why reading stopped early. `slots` then holds what came before.
  std::string problem;
  Path interrupted;  // The leaf that it stopped in, if any.
};

// Reads the file `path` of `directory`, which has `size` bytes. Adds it to `files`, along with one
// in memory for the few values that do not lie in it as they lie in an array.
MsgpackTree ReadMsgpackTree(const Location& directory, const std::string& path, uint64_t size,
                            std::vector<DataFile>& files);

}  // namespace shardkeep::orbax
