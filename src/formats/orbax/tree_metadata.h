// Parses _METADATA, the JSON file in which Orbax lists the path and the type of every leaf.
// Describe calls it when a tree is opened.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/orbax/structure.h"

namespace shardkeep::orbax {

// What a _METADATA file says. Flags that it lacks are nothing.
struct TreeMetadata {
  std::vector<Slot> slots;
  // The file gives each path twice. Where the two differ: the slot's index, and its other path.
  std::vector<std::pair<size_t, Path>> disputed;
  std::optional<bool> use_ocdbt;
  std::optional<bool> use_zarr3;
  std::optional<bool> every_chunk_stored;
  std::string custom;  // JSON; empty if there is none.
  bool is_ours = false;
  bool omits_leaves = false;  // Ours, with leaves that only the record lists.
};

// Fills `out`. Damage is kCorrupt, and leaves in `out` what came before it.
void ParseTreeMetadata(std::string_view json, TreeMetadata& out);

}  // namespace shardkeep::orbax
