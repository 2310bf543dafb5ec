// Presents a safetensors model as a Checkpoint, so that loads and tools treat it like any other.
// The code that opens a path asks IsModel, and then calls OpenModel.

#pragma once

#include <cstdint>

#include "tree/contents.h"

namespace shardkeep::safetensors {

// Whether a file of this size is a safetensors file or the index of a sharded model, by its name or
// else by its first bytes.
bool IsModel(const Location& file, uint64_t size);

// Opens either as one dict, whose keys are the tensors' names. Reads only headers.
Checkpoint OpenModel(const Location& file);

}  // namespace shardkeep::safetensors
