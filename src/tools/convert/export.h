// Writes safetensors, the format in which models are usually published. `convert` and `average`
// come here when the name of their output ends in .safetensors.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "tools/convert/array_producer.h"
#include "tree/contents.h"

namespace shardkeep {

struct ExportOptions {
  bool overwrite = false;
  // If set, the model is written as shards and an index. No file is larger, unless one tensor is.
  std::optional<uint64_t> max_shard_bytes;
  Progress on_progress;
  // Runs once every tensor has been read, and before the model can appear. May be empty.
  std::function<void()> before_publishing;
};

// Throws what ExportSafetensors would about `contents`, and writes nothing.
void CheckExportable(const Contents& contents, std::optional<uint64_t> max_shard_bytes);

// Writes the arrays of `contents` as the safetensors model `file`, under their dotted names, and
// returns the names of its files. The last of them is the one to open, and appears last.
//
// A failure leaves nothing new. Overwriting removes the model that was there, sharded or not.
std::vector<std::string> ExportSafetensors(const Location& file, const Contents& contents,
                                           ArrayProducer& producer, const ExportOptions& options);

}  // namespace shardkeep
