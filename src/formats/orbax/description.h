// The stage of OpenTree that reads the files which describe an Orbax tree: _METADATA, _sharding,
// _strings.json, array_metadatas and the msgpack file. Which of them exist depends on the release
// of Orbax that wrote the tree.

#pragma once

#include <string>
#include <vector>

#include "formats/orbax/side_files.h"
#include "formats/orbax/tree_files.h"
#include "formats/orbax/tree_metadata.h"

namespace shardkeep::orbax {

// What the files beside a tree's arrays say about it, as far as they can be read.
// Each problem is empty if its file is whole, or is absent and has no need to be there.
struct Description {
  // Its slots include those of the msgpack file.
  TreeMetadata tree;
  bool has_metadata = false;  // Whether _METADATA is there and whole.
  // Whether the slots are all the leaves. If not, the rest can be known by stored names only.
  bool is_complete = false;
  // Set if there may have been leaves that left no name behind.
  Problem hidden_leaves;

  Strings strings;
  Shardings shardings;
  KeyImpls key_impls;
  bool has_array_metadata = false;

  Problem structure_problem;
  Problem msgpack_problem;
  Problem strings_problem;
  Problem sharding_problem;
  Problem array_metadata_problem;
};

// Values in the msgpack file point into `data_files`, which it adds to.
Description Describe(const TreeFiles& files, std::vector<DataFile>& data_files);

}  // namespace shardkeep::orbax
