#include "tools/convert/convert.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors/format.h"
#include "load/load.h"
#include "open/steps.h"
#include "rules/apply.h"
#include "tools/convert/copy.h"
#include "tools/convert/export.h"
#include "tools/verify/other_items.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// Keeps the sentence about what was left out short.
constexpr size_t kLeftOutNamesShown = 8;
// The memory limit for writing to a bucket, where a save with no limit takes three times as much.
constexpr uint64_t kBucketSaveBytes = 160 * kMiB;

bool IsSafetensors(const Location& out) { return out.path.ends_with(safetensors::kSuffix); }

// Whether `out` is named as another step of the same kind of run as `source`.
bool IsNamedAlike(const Location& source, const Location& out) {
  const std::optional<StepName> from = ParseStepName(BaseName(source.path));
  const std::optional<StepName> to = ParseStepName(BaseName(out.path));
  return from && to && from->prefix == to->prefix;
}

// A step with one tree would load as that tree, without the name that a selection keeps.
bool StaysAStep(const Checkpoint& source) {
  const std::vector<Leaf>& leaves = source.leaves;
  const auto is_json = [](const Leaf& leaf) { return leaf.kind == LeafKind::kJson; };
  for (const Leaf& leaf : leaves) {
    if (!is_json(leaf) || (source.has_items && leaf.path.size() == 1)) continue;
    Fail(ErrorCode::kInvalid,
         "{} is a JSON item, which can only stay an item of a step. Select the other leaves, or "
         "keep the names of the items",
         leaf.path.empty() ? source.location.Shown() : Shown(leaf.path));
  }
  return source.has_items &&
         (is_json(leaves[0]) || leaves[0].path.at(0).text() != leaves.back().path.at(0).text());
}

// Confirms the sources once they have been read. An export finishes its producer after each shard,
// and only the last of those calls comes before anything is published.
class ConfirmingProducer final : public ArrayProducer {
 public:
  ConfirmingProducer(ArrayProducer& inner, const Contents& contents, ReadAttempt& attempt)
      : inner_(inner), attempt_(attempt) {
    for (const Leaf& leaf : contents.leaves) {
      if (leaf.kind == LeafKind::kArray) elements_left_ += Volume(leaf.array.zarr.shape);
    }
  }

  uint64_t window_bytes() const override { return inner_.window_bytes(); }

  void Fill(std::span<const LeafPart> parts) override {
    inner_.Fill(parts);
    for (const LeafPart& part : parts) elements_left_ -= Volume(part.into.box.shape);
  }

  void Finish() override {
    inner_.Finish();
    if (elements_left_ <= 0) attempt_.ConfirmSuccess();
  }

 private:
  ArrayProducer& inner_;
  ReadAttempt& attempt_;
  int64_t elements_left_ = 0;
};

void Export(const Contents& contents, ArrayProducer& producer, const Location& out,
            const ConvertOptions& options, ConvertReport& report) {
  report.leaves = std::ranges::count(contents.leaves, LeafKind::kArray, &Leaf::kind);
  for (const Leaf& leaf : contents.leaves) {
    if (HoldsOtherValue(leaf)) report.left_out.push_back(leaf.path);
  }
  if (options.dry_run) return CheckExportable(contents, options.max_shard_bytes);
  report.files = WriteSafetensors(
      contents, producer, out, {options.overwrite, options.max_shard_bytes, options.on_progress});
  report.out = out.Parent() / report.files.back();
}

}  // namespace

void CheckOptions(const Location& out, const ConvertOptions& options) {
  if (safetensors::IsIndexName(BaseName(out.path))) {
    Fail(ErrorCode::kInvalid,
         "{} is the name of an index. For shards and an index, give a name that ends in "
         ".safetensors, and a maximum shard size",
         out.Shown());
  }
  if (IsSafetensors(out) && options.compression != Compression::kNone) {
    Fail(ErrorCode::kInvalid,
         "safetensors has no compression. Leave it out, or write a checkpoint");
  }
  if (!IsSafetensors(out) && options.max_shard_bytes) {
    Fail(ErrorCode::kInvalid,
         "a maximum shard size is for safetensors, but {} does not end in .safetensors",
         out.Shown());
  }
}

void CheckUnharmed(const Checkpoint& source, const Location& out) {
  CheckApart(source.location, out);
  if (!IsSafetensors(out)) return;
  const std::string url = out.Url();
  const std::string shards = url.substr(0, url.size() - safetensors::kSuffix.size()) + "-";
  const auto is_replaced = [&](const DataFile& file) {
    const std::string own = (source.directory / file.path).Url();
    return own == url || (own.starts_with(shards) && safetensors::IsShardName(own) &&
                          own.find_first_not_of("-0123456789of", shards.size()) ==
                              own.size() - safetensors::kSuffix.size());
  };
  if (source.location.Url() == fmt::format("{}{}", url, safetensors::kIndexSuffix) ||
      std::ranges::any_of(source.files, is_replaced)) {
    Fail(ErrorCode::kInvalid, "cannot write to {}: it would replace the source. Give another name",
         out.Shown());
  }
}

bool HoldsOtherValue(const Leaf& leaf) {
  return leaf.kind == LeafKind::kString || leaf.kind == LeafKind::kInteger ||
         leaf.kind == LeafKind::kJson;
}

std::vector<std::string> WriteSafetensors(const Contents& contents, ArrayProducer& producer,
                                          const Location& out, const ExportOptions& options) {
  try {
    return ExportSafetensors(out, contents, producer, options);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kExists) throw;
    throw Explained(error, fmt::format("cannot write {}: ", out.Shown()));
  }
}

Checkpoint OpenSource(const Location& source, const Location& out, const ConvertOptions& options,
                      ReadAttempt& attempt, ConvertReport& report) {
  CheckOptions(out, options);
  Checkpoint checkpoint = OpenForLoad(source);
  attempt.Use(checkpoint);
  CheckUnharmed(checkpoint, out);
  report.sources.push_back(checkpoint.location);
  if (options.selection.select.empty()) report.other_items = OtherItems(checkpoint);
  ApplySelection(options.selection, checkpoint);
  std::vector<size_t> all(checkpoint.leaves.size());
  std::iota(all.begin(), all.end(), 0);
  CheckNotLost(checkpoint, all);
  return checkpoint;
}

Contents PlanOutput(const Checkpoint& source, const Location& out, const ConvertOptions& options) {
  Contents contents{.metadata = source.metadata, .leaves = source.leaves};
  for (Leaf& leaf : contents.leaves) {
    leaf.array.chunks = std::vector<ChunkRef>();
    if (options.dtype && TakesFloatingCast(leaf)) leaf.array.zarr.dtype = *options.dtype;
  }
  if (IsSafetensors(out)) contents.metadata = safetensors::WithFormatEntry(contents.metadata);
  contents.metadata = safetensors::MergedMetadata(contents.metadata, options.metadata);
  if (IsSafetensors(out)) return contents;
  contents.has_items = StaysAStep(source);
  if (!source.sole_item.empty() && IsNamedAlike(source.location, out)) {
    PutUnder(source.sole_item, contents.leaves);
    contents.has_items = true;
  }
  if (contents.has_items) contents.metrics = source.metrics;
  return contents;
}

void WriteOutput(Contents contents, ArrayProducer& producer, const Location& out,
                 const ConvertOptions& options, ReadAttempt& attempt, ConvertReport& report) {
  ConfirmingProducer confirming(producer, contents, attempt);
  report.out = out;
  report.leaves = contents.leaves.size();
  report.bytes = ArrayBytes(contents.leaves);
  SaveOptions save{.overwrite = options.overwrite, .compression = options.compression};
  if (out.store->traits().part_bytes > 0) save.memory_limit = kBucketSaveBytes;
  if (IsSafetensors(out)) return Export(contents, confirming, out, options, report);
  if (!options.dry_run) SaveFrom(out, std::move(contents), confirming, save, options.on_progress);
}

ConvertReport Convert(const Location& source, const Location& out, const ConvertOptions& options) {
  ConvertReport report;
  ReadConsistently([&](ReadAttempt& attempt) {
    report = {};
    Checkpoint checkpoint = OpenSource(source, out, options, attempt, report);
    ApplyRules(options.rules, {}, checkpoint);
    Contents contents = PlanOutput(checkpoint, out, options);
    std::vector<ArraySource> sources;
    for (const Leaf& leaf : checkpoint.leaves) sources.push_back({&checkpoint, &leaf});
    CopyProducer producer(WindowBytesFor(sources));
    if (options.dry_run) report.plan = "";
    for (size_t i = 0; i < contents.leaves.size(); ++i) {
      producer.Add(sources[i], contents.leaves[i].array.zarr.dtype);
      if (report.plan) *report.plan += PlanEntry(contents.leaves[i], &checkpoint.leaves[i]);
    }
    WriteOutput(std::move(contents), producer, out, options, attempt, report);
  });
  return report;
}

std::vector<std::string> Omissions(const ConvertReport& report) {
  std::vector<std::string> sentences;
  std::vector<std::string> names;
  names.reserve(report.left_out.size());
  for (const Path& path : report.left_out) names.push_back(Shown(path));
  if (!names.empty()) {
    sentences.push_back("Left out, since " + report.why_left_out + ": " +
                        Abridged(names, kLeftOutNamesShown));
  }
  if (!report.other_items.empty()) {
    sentences.push_back("Left out, being in another format: " + FoldersText(report.other_items));
  }
  return sentences;
}

}  // namespace shardkeep
