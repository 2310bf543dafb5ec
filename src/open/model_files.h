// The files of published models, in safetensors or in Flax's msgpack: one file, or shards and an
// index. Locating a path asks which models a folder holds, and opening one comes here for the index
// of Flax's shards, which has the form of that of safetensors.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "open/folder.h"
#include "tree/contents.h"

namespace shardkeep {

inline constexpr std::string_view kFlaxSuffix = ".msgpack";

// In either format.
bool IsModelIndexName(std::string_view name);

// The single files and the indexes directly in `folder`, and never a shard. Beside a config.json,
// as in a repository of the Hugging Face hub, model.safetensors counts alone: the rest are its
// other forms. kNotFound if there are shards with no index, since something else would pass for
// their model.
std::vector<std::string> ModelsIn(const Folder& folder);

// kNotFound if a file of a model in `folder` is a link that leads nowhere, as in a copy of a folder
// of the hub's cache.
void RefuseBrokenModelLinks(const Location& folder);

// Opens the shards that `index` lists as one tree, nested at the slashes of their keys.
Checkpoint OpenFlaxShards(const Location& index);

}  // namespace shardkeep
