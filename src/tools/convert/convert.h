// `shardkeep convert`: rewrites a checkpoint with other leaves, names, dtypes or compression, or in
// another format. The command and the Python bindings call Convert; Average uses its stages.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "open/attempt.h"
#include "rules/rule.h"
#include "tools/convert/array_producer.h"
#include "tools/convert/export.h"
#include "tree/selection.h"

namespace shardkeep {

struct ConvertOptions {
  Selection selection;
  std::optional<DType> dtype;  // For floating arrays.
  Compression compression = Compression::kNone;
  std::optional<uint64_t> max_shard_bytes;
  bool overwrite = false;
  Progress on_progress;
  // An average has none of these.
  std::vector<Rule> rules;  // They come after the selection.
  std::string metadata;     // A JSON object, whose members are added to the source's; or empty.
  bool dry_run = false;
};

struct ConvertReport {
  std::vector<Location> sources;
  Location out;                    // What to open: the folder, the safetensors file or its index.
  std::vector<std::string> files;  // Of a safetensors model, in its folder.
  uint64_t leaves = 0;
  uint64_t bytes = 0;                    // Of the arrays, in memory.
  std::vector<Path> left_out;            // Leaves that are not in the model.
  std::vector<std::string> other_items;  // As OtherItems gives them. They were not read.
  std::string why_left_out = "safetensors holds only arrays";
  size_t side_files = 0;            // So many of `files`, at their start, are a template's.
  std::optional<std::string> plan;  // Of a dry run, which has written nothing.
};

// Writes the selected leaves of `source` to `out`, in bounded memory: as safetensors if its name
// ends in .safetensors, and otherwise as a checkpoint. It appears whole or not at all.
ConvertReport Convert(const Location& source, const Location& out, const ConvertOptions& options);

// What was not written, in a sentence for each kind.
std::vector<std::string> Omissions(const ConvertReport& report);

// The rest are the stages of Convert, for tools that put something between them.

// kInvalid if the options do not suit `out`, or if writing there would harm `source`.
void CheckOptions(const Location& out, const ConvertOptions& options);
void CheckUnharmed(const Checkpoint& source, const Location& out);

// Whether a leaf has a value, but one that safetensors cannot hold.
bool HoldsOtherValue(const Leaf& leaf);

// ExportSafetensors, with errors that name `out`.
std::vector<std::string> WriteSafetensors(const Contents& contents, ArrayProducer& producer,
                                          const Location& out, const ExportOptions& options);

// Opens `source` with only the selected leaves, and notes it in `attempt` and `report`. kInvalid if
// the options do not suit `out`, or if writing there would harm the source.
Checkpoint OpenSource(const Location& source, const Location& out, const ConvertOptions& options,
                      ReadAttempt& attempt, ConvertReport& report);

// The leaves of `source`, one for one and with their new dtypes, in a tree or a step to suit `out`.
Contents PlanOutput(const Checkpoint& source, const Location& out, const ConvertOptions& options);

// Publishes nothing unless all that `producer` read is from the versions that `attempt` opened.
void WriteOutput(Contents contents, ArrayProducer& producer, const Location& out,
                 const ConvertOptions& options, ReadAttempt& attempt, ConvertReport& report);

}  // namespace shardkeep
