#include "tools/convert/export_model.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "commit/model_commit.h"
#include "formats/safetensors/format.h"
#include "load/load.h"
#include "open/locate.h"
#include "record/file_names.h"
#include "rules/derivation.h"
#include "store/writer_id.h"
#include "tools/convert/export.h"
#include "tools/convert/side_files.h"

namespace shardkeep {
namespace {

// As Transformers and huggingface_hub have long sharded their models.
constexpr uint64_t kDefaultShardBytes = 5'000'000'000;
// Far below any sensible timeout, and seldom enough to cost nothing.
constexpr double kSecondsBetweenSigns = 2;
constexpr std::string_view kExportStagingName = ".export";
constexpr std::string_view kStagedArraysName = "arrays";

// What process 0 tells the others in each round.
enum class News : uint8_t { kStillAtWork, kStage, kDone };

// What every process contributes to a round.
std::string NoNews() { return ""; }

std::string EncodedReport(const ConvertReport& report) {
  ByteWriter out;
  out.U8(static_cast<uint8_t>(News::kDone));
  out.Varint(report.leaves);
  out.Varint(report.bytes);
  out.String(BaseName(report.out.path));
  for (const std::string& file : report.files) out.String(file);
  return out.Take();
}

Checkpoint CheckpointOf(const TreeToExport& tree, const Selection& selection) {
  Checkpoint checkpoint;
  checkpoint.location.path = "the tree";
  checkpoint.leaves = tree.leaves;
  for (uint32_t i = 0; i < checkpoint.leaves.size(); ++i) {
    checkpoint.leaves[i].array.chunks = {{.file = i}};
  }
  ApplySelection(selection, checkpoint);
  return checkpoint;
}

// A load of that folder would find the checkpoint, and never the model.
void RefuseCheckpointAt(const Location& folder) {
  if (Identify(folder) == PlaceKind::kNothing) return;
  Fail(ErrorCode::kExists, "{} is a checkpoint or a run. Export to a folder of its own.",
       folder.Shown());
}

// The part of process 0.
class ModelExporter {
 public:
  ModelExporter(const std::variant<Location, TreeToExport>& source, const Location& file,
                bool has_own_folder, const ModelOptions& options, Group& group)
      : source_(source),
        tree_(std::get_if<TreeToExport>(&source)),
        file_(file),
        has_own_folder_(has_own_folder),
        options_(options),
        group_(group) {}

  ConvertReport Run() {
    try {
      ReadConsistently([&](ReadAttempt& attempt) { ExportOnce(attempt); });
    } catch (...) {
      RemoveStaged();
      throw;
    }
    RemoveStaged();
    return std::move(report_);
  }

  // Whether the others have been told of a failure already.
  bool is_in_round() const { return is_in_round_; }

 private:
  void ExportOnce(ReadAttempt& attempt) {
    report_ = {.out = file_};
    CheckOptions(file_, options_);
    if (has_own_folder_) RefuseCheckpointAt(file_.Parent());
    Checkpoint tree = tree_ != nullptr ? CheckpointOf(*tree_, options_.selection)
                                       : OpenSource(std::get<Location>(source_), file_, options_,
                                                    attempt, report_);
    std::optional<Checkpoint> like;
    std::optional<SideFiles> side_files;
    if (const std::optional<Location>& folder = options_.template_model) {
      attempt.Use(like.emplace(OpenForLoad(*folder)));
      CheckUnharmed(*like, file_);
      const bool is_its_folder =
          like->directory.path == folder->path && like->location.path != folder->path;
      if (has_own_folder_ && is_its_folder)
        side_files.emplace(*folder, file_.Parent(), options_.overwrite);
    }
    const ModelPlan plan = PlanModel(tree, like ? &*like : nullptr, options_);
    ExportOptions writing{options_.overwrite};
    NoteInReport(plan, tree, side_files ? side_files->names() : std::vector<std::string>());
    const uint64_t shard_bytes = options_.max_shard_bytes.value_or(kDefaultShardBytes);
    if (report_.bytes > shard_bytes) writing.max_shard_bytes = shard_bytes;
    CheckExportable(plan.contents, writing.max_shard_bytes);
    if (options_.dry_run) return;

    // Refuses a name that is taken, before anything is staged or compared.
    std::make_unique<ModelCommit>(file_, 0, options_.overwrite).reset();
    ArraysInMemory memory{&tree};
    if (tree_ != nullptr) memory = {&tree, std::cref(tree_->fetch), Stage(plan, tree)};
    ModelProducer producer(plan, memory);
    producer.CheckTies();
    writing.on_progress = [&](std::string_view work, uint64_t done, uint64_t total) {
      if (options_.on_progress) options_.on_progress(work, done, total);
      if (since_news_.Seconds() > kSecondsBetweenSigns)
        Tell({static_cast<char>(News::kStillAtWork)});
    };
    writing.before_publishing = [&] {
      attempt.ConfirmSuccess();
      if (side_files) side_files->Write();
    };
    const std::vector<std::string> files =
        WriteSafetensors(plan.contents, producer, file_, writing);
    if (side_files) side_files->Keep();
    report_.files.insert(report_.files.end(), files.begin(), files.end());
    report_.out = file_.Parent() / files.back();
  }

  void NoteInReport(const ModelPlan& plan, const Checkpoint& tree,
                    std::vector<std::string> side_files) {
    report_.leaves = plan.contents.leaves.size();
    report_.bytes = ArrayBytes(plan.contents.leaves);
    report_.left_out = plan.left_out;
    report_.why_left_out = "the model has no place for them";
    report_.side_files = side_files.size();
    report_.files = std::move(side_files);
    if (!options_.dry_run) return;
    std::string& text = report_.plan.emplace();
    for (size_t i = 0; i < plan.sources.size(); ++i) {
      const ArraySource& source = plan.sources[i];
      text +=
          PlanEntry(plan.contents.leaves[i], source.checkpoint == &tree ? source.leaf : nullptr);
    }
    for (const TiedLeaf& tied : plan.tied) text += PlanEntry(tied.leaf, &tied.leaf);
    for (const std::string& name : report_.files) text += Printable(name) + "\n  is copied\n";
  }

  // Step 2. Returns where each of the spread arrays that the plan needs can then be read.
  std::map<size_t, ArraySource> Stage(const ModelPlan& plan, const Checkpoint& tree) {
    std::set<size_t> needed;
    const auto note = [&](const Leaf& leaf) {
      const Derivation* made = leaf.array.derivation.get();
      if (made == nullptr) needed.insert(leaf.array.chunks[0].file);
      for (size_t i = 0; made != nullptr && i < made->from->inputs.size(); ++i) {
        needed.insert(made->from->inputs[i].leaf.array.chunks[0].file);
      }
    };
    for (const ArraySource& source : plan.sources) {
      if (source.checkpoint == &tree) note(*source.leaf);
    }
    for (const TiedLeaf& tied : plan.tied) note(tied.leaf);
    std::vector<size_t> arrays = tree_->spread;
    std::erase_if(arrays, [&](size_t array) { return !needed.contains(array); });
    if (arrays.empty()) return {};

    RemoveStaged();
    const Location name = file_.Parent() / kExportStagingName;
    TryCleanUp(name, [&] { RemoveDeadStaging(name.Parent(), StagingPrefix(name)); });
    staging_ = StagingLocation(name, id_.text());
    ByteWriter news;
    news.U8(static_cast<uint8_t>(News::kStage));
    news.String(BaseName(staging_->path));
    for (const size_t array : arrays) news.Varint(array);
    Tell(news.Take());
    tree_->stage(*staging_ / kStagedArraysName, arrays);
    staged_ = OpenForLoad(*staging_ / kStagedArraysName);
    std::map<size_t, ArraySource> sources;
    for (size_t i = 0; i < arrays.size(); ++i)
      sources[arrays[i]] = {&staged_, &staged_.leaves.at(i)};
    return sources;
  }

  void RemoveStaged() {
    if (staging_) TryCleanUp(*staging_, [&] { staging_->store->RemoveAll(staging_->path); });
  }

  void Tell(const std::string& news) {
    is_in_round_ = true;
    group_.RunRound("exporting", NoNews, [&](const auto& /*nothing*/) { return news; });
    is_in_round_ = false;
    since_news_ = Stopwatch();
  }

  const std::variant<Location, TreeToExport>& source_;
  const TreeToExport* tree_;  // Null if the source is a path.
  const Location& file_;
  bool has_own_folder_;
  const ModelOptions& options_;
  Group& group_;
  ConvertReport report_;
  WriterId id_;
  std::optional<Location> staging_;
  Checkpoint staged_;
  Stopwatch since_news_;
  bool is_in_round_ = false;
};

// The part of the other processes.
ConvertReport FollowExport(const TreeToExport* tree, const Location& folder, Group& group) {
  for (;;) {
    const std::string text = group.RunRound("exporting", NoNews, nullptr);
    ByteReader news(text);
    const auto kind = static_cast<News>(news.U8());
    if (kind == News::kDone) {
      ConvertReport report;
      report.leaves = news.Varint();
      report.bytes = news.Varint();
      report.out = folder / news.String();
      while (news.remaining() > 0) report.files.emplace_back(news.String());
      return report;
    }
    if (kind != News::kStage) continue;
    const Location staging = folder / news.String();
    std::vector<size_t> arrays;
    while (news.remaining() > 0) arrays.push_back(news.Varint());
    if (tree == nullptr)
      Fail(ErrorCode::kMismatch, "process 0 exports a tree, and this one a path");
    tree->stage(staging / kStagedArraysName, arrays);
  }
}

}  // namespace

ConvertReport ExportModel(const std::variant<Location, TreeToExport>& source, const Location& out,
                          const ModelOptions& options, Group& group) {
  const bool is_folder =
      !out.path.ends_with(safetensors::kSuffix) && !safetensors::IsIndexName(BaseName(out.path));
  const Location file = is_folder ? out / "model.safetensors" : out;
  if (group.rank() != 0)
    return FollowExport(std::get_if<TreeToExport>(&source), file.Parent(), group);

  if (is_folder) WarnOfMisleadingName(out, "a folder with a safetensors model");
  ModelExporter exporter(source, file, is_folder, options, group);
  ConvertReport report;
  std::optional<Error> failure;
  try {
    report = exporter.Run();
  } catch (const Error& error) {
    if (exporter.is_in_round() || error.code() == ErrorCode::kPeer) throw;
    failure = error;
  }
  // An error of the decision is the same on every process.
  group.RunRound("exporting", NoNews, [&](const auto& /*nothing*/) {
    if (failure) throw Error(*failure);
    return EncodedReport(report);
  });
  return report;
}

}  // namespace shardkeep
