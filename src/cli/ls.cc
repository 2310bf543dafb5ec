#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/json.h"
#include "open/locate.h"
#include "open/open.h"
#include "run/added_metrics.h"
#include "terminal/run_reports.h"
#include "terminal/tree_text.h"
#include "tools/inspect/listing.h"
#include "tools/verify/other_items.h"
#include "tree/regroup.h"

namespace shardkeep::cli {
namespace {

JsonText RunFields(const RunSummary& run) {
  std::string latest = "null";
  std::string best = "null";
  JsonText steps;
  JsonText skipped;
  for (const StepSummary& summary : run.steps) {
    if (summary.step.name == run.latest) latest = std::to_string(summary.step.number);
    if (summary.step.name == run.best) best = std::to_string(summary.step.number);
    JsonText fields;
    fields.Add("step", std::to_string(summary.step.number));
    fields.Add("name", JsonQuoted(summary.step.name));
    fields.Add("state", JsonQuoted(NameOf(summary.step.state)));
    fields.Add("time", JsonTime(summary.time_ns));
    fields.Add("stored_bytes", std::to_string(summary.stored_bytes));
    fields.Add("metrics", StrictJson(summary.metrics));
    fields.Add("has_faults", JsonBool(summary.has_problems));
    (summary.step.state == StepState::kCommitted ? steps : skipped).Add(fields.Object());
  }
  JsonText fields;
  fields.Add("path", JsonQuoted(run.location.Url()));
  fields.Add("steps", steps.List());
  fields.Add("skipped", skipped.List());
  fields.Add("passed_over", JsonStrings(run.passed_over));
  fields.Add("stored_bytes", std::to_string(run.stored_bytes));
  fields.Add("latest", latest);
  fields.Add("best", best);
  const RunNotes notes = run.notes.value_or(RunNotes());
  const bool is_ranked = !notes.rules.metric.empty();
  fields.Add("best_metric", is_ranked ? JsonQuoted(notes.rules.metric) : "null");
  fields.Add("best_mode",
             is_ranked ? JsonQuoted(notes.rules.higher_is_better ? "max" : "min") : "null");
  fields.Add("finished", JsonBool(run.has_finished));
  JsonText cost;
  cost.Add("saves", std::to_string(notes.cost.saves));
  cost.Add("paused_seconds", JsonNumber(notes.cost.paused_s));
  cost.Add("elapsed_seconds", JsonNumber(notes.cost.elapsed_s));
  cost.Add("share", JsonNumber(notes.cost.share()));
  fields.Add("cost", notes.cost.saves > 0 ? cost.Object() : "null");
  return fields;
}

JsonText TreeFields(const Checkpoint& checkpoint, size_t depth) {
  JsonText leaves;
  for (const TreeNode& node : TreeNodes(checkpoint.leaves, depth)) {
    if (node.is_leaf()) {
      leaves.Add(LeafFields(node.leaves[0]).Object());
    } else if (node.depth == depth) {
      JsonText fields;
      fields.Add("name", JsonQuoted(NameOf(Path(node.path().begin(), node.path().end()))));
      fields.Add("path", JsonPath(node.path()));
      fields.Add("kind", JsonQuoted("subtree"));
      fields.Add("leaves", std::to_string(node.leaves.size()));
      fields.Add("bytes", std::to_string(node.bytes));
      leaves.Add(fields.Object());
    }
  }
  JsonText fields;
  fields.Add("path", JsonQuoted(checkpoint.location.Url()));
  fields.Add("format", JsonQuoted(checkpoint.format));
  fields.Add("time", JsonTime(checkpoint.committed_ns));
  fields.Add("bytes", std::to_string(ArrayBytes(checkpoint.leaves)));
  fields.Add("metrics", StrictJson(checkpoint.metrics));
  fields.Add("metadata", StrictJson(checkpoint.metadata));
  fields.Add("problems", JsonProblems(checkpoint.problems));
  fields.Add("leaves", leaves.List());
  fields.Add("other_items", JsonStrings(OtherItems(checkpoint)));
  return fields;
}

JsonText KeysFields(const std::vector<RawKey>& keys) {
  JsonText list;
  for (const RawKey& key : keys) {
    JsonText fields;
    fields.Add("key", JsonQuoted(key.key));
    fields.Add("bytes", std::to_string(key.size));
    fields.Add("file", key.file.empty() ? "null" : JsonQuoted(key.file));
    fields.Add("offset", key.file.empty() ? "null" : std::to_string(key.offset));
    list.Add(fields.Object());
  }
  JsonText fields;
  fields.Add("keys", list.List());
  return fields;
}

std::string KeysText(const std::vector<RawKey>& keys, const Theme& theme) {
  Table table("lrl");
  for (const RawKey& key : keys) {
    const std::string place = fmt::format("{} at {}", Printable(key.file), key.offset);
    table.Add({{Printable(key.key)},
               {HumanBytes(key.size)},
               {key.file.empty() || key.file == key.key ? "" : place, Tone::kFaint}});
  }
  return table.Text(theme);
}

class LsImpl final : public Command {
 public:
  Usage usage() override {
    return {"ls",
            "List the steps of a run, or the leaves of a checkpoint",
            {{"PATH", "A run, a step, an item or a single file", &path_},
             StepArgument(step_),
             {"--depth N", "Show N levels of the tree, with totals for what is below", &depth_},
             {"--keys", "List the raw keys of the store instead", &keys_}},
            "It reads no array. With --depth or --keys, a run means its newest step.",
            "  shardkeep ls runs/a\n"
            "  shardkeep ls runs/a/4200 --depth 2\n"
            "  shardkeep ls runs/a/4200 --keys | grep zarray"};
  }

  Status Run(Console& console) override {
    if (depth_ == 0) Fail(ErrorCode::kInvalid, "--depth must be at least 1");
    if (depth_ && keys_) Fail(ErrorCode::kInvalid, "--depth does not apply to --keys");
    const Location location = console.Open(path_, step_);
    const Place place = Locate(location);
    if (keys_) {
      const std::vector<RawKey> keys = ListRawKeys(location);
      console.json() ? console.Print(KeysFields(keys))
                     : console.Print(KeysText(keys, console.theme()));
    } else if (place.kind == PlaceKind::kRun && !depth_) {
      const RunSummary run = SummarizeRun(place.location);
      console.json() ? console.Print(RunFields(run))
                     : console.Print(RunSummaryText(run, console.theme()));
    } else {
      Checkpoint checkpoint = OpenCheckpoint(location);
      checkpoint.metrics = AllMetricsOf(checkpoint);
      if (depth_) NestDottedNames(checkpoint.leaves);
      const size_t depth = depth_.value_or(kMaxTreeDepth);
      console.json() ? console.Print(TreeFields(checkpoint, depth))
                     : console.Print(TreeText(checkpoint, {.depth = depth}, console.theme()) +
                                     OtherItemsLine(OtherItems(checkpoint)));
    }
    return Status::kSuccess;
  }

 private:
  std::string path_;
  std::optional<std::string> step_;
  std::optional<uint64_t> depth_;
  bool keys_ = false;
};

}  // namespace

std::unique_ptr<Command> LsCommand() { return std::make_unique<LsImpl>(); }

}  // namespace shardkeep::cli
