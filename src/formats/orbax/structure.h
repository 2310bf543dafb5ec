// The shape of an Orbax tree while it is being opened. The parsers of its files yield a Slot for
// each leaf, OpenTree finds each slot's value, and Arranged puts the leaves in the order of a tree.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tree/tree.h"

namespace shardkeep::orbax {

// Where the value of a leaf is to be looked for.
enum class Source : uint8_t {
  kKnown,    // The leaf is complete already, or lost.
  kArray,    // In Zarr, under the leaf's name.
  kString,   // In _strings.json.
  kEither,   // In one of those two.
  kMsgpack,  // In the msgpack file.
};

// A leaf as the files that describe a tree give it.
struct Slot {
  Leaf leaf;
  Source source = Source::kKnown;
};

// Spends what a leaf at `path` costs after one at `before`. Beyond the limit on depth, or the
// Budget, it is kCorrupt.
void AdmitLeaf(const Path& path, const Path& before = {});

// The likeliest path of a stored name: it is cut at dots, and numbers are taken for indices.
Path GuessPath(std::string_view name);

// Makes a tree of leaves that come in any order and may have guessed paths. Leaves of one container
// become adjacent, and those of a list go in index order. A list whose indices do not run from 0
// becomes a dict. A leaf whose path is taken, or leads through another leaf, gets a key of its own.
// No leaves at all make an empty dict.
std::vector<Leaf> Arranged(std::vector<Leaf> leaves);

}  // namespace shardkeep::orbax
