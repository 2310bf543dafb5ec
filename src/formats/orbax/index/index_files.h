// The index files of a checkpoint are those that follow from its record, chiefly the metadata
// through which Orbax reads it. A commit makes and writes them once the data files are complete,
// and a repair makes them again.

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/orbax/index/tree_index.h"
#include "tree/contents.h"

namespace shardkeep {

// Every file of a checkpoint of ours, other than its data files.
struct IndexFiles {
  std::string record;
  // What follows from the record: its copy, each item's own record, and Orbax's files. The commit
  // marker is not here, but those of the items are.
  std::vector<NamedBytes> others;
  // Orbax counts a folder in a bucket as finished once this file is there, so it is written last.
  NamedBytes marker;
  std::vector<FileDigest> attached;  // Belong to the checkpoint, but are not made here.
};

// Does no I/O, and the result depends on `contents` alone.
IndexFiles MakeIndexFiles(const Contents& contents);

// The class that Orbax restores each item with. Outside a step there is one, named "".
std::map<std::string, std::string> HandlersOf(const Contents& contents);

// _CHECKPOINT_METADATA. `handlers` is JSON: a class for each item, or just one for a tree.
NamedBytes StepMetadata(const Contents& contents, const std::string& handlers);

}  // namespace shardkeep
