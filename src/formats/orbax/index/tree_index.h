// Makes, in memory, the files that Orbax needs to read one tree, such as _METADATA, _sharding and
// the OCDBT index. MakeIndexFiles uses it for the trees of our own checkpoints, and tools use it to
// index chunks that are already stored.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

struct NamedBytes {
  std::string path;
  std::string bytes;
};

struct TreeIndexOptions {
  std::string nodes_path;  // Where the OCDBT nodes go.
  // Whether a shardkeep record stands beside these files, and knows the leaves that they cannot.
  // If not, such a leaf is kInvalid, and values in a msgpack file are left to that file.
  bool recorded = true;
  bool ocdbt = true;  // If not, each chunk is already a file under its Zarr key.
};

// The index and metadata files through which stock Orbax reads `tree`, which has no items and whose
// arrays are all of one Zarr version. They point at the chunks where they lie.
//
// A leaf that Orbax cannot express, or whose name is already taken, appears as None: with its true
// type, Orbax would hand back another leaf's value for it.
std::vector<NamedBytes> OrbaxTreeIndex(const Contents& tree, const TreeIndexOptions& options);

// Whether the value of an array of `tree` is in the msgpack file of an early Orbax release.
bool IsInMsgpack(const Contents& tree, const Leaf& leaf);

// The class through which Orbax restores these leaves of one item when it is given no arguments.
std::string OrbaxHandler(std::span<const Leaf> leaves);

}  // namespace shardkeep
