#include "tools/gc/gc.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/json.h"
#include "terminal/run_reports.h"

namespace shardkeep::cli {
namespace {

std::optional<int64_t> Signed(std::optional<uint64_t> number) {
  if (!number) return std::nullopt;
  return static_cast<int64_t>(std::min<uint64_t>(*number, INT64_MAX));
}

std::string StepsText(std::string_view verb, const std::vector<int64_t>& steps) {
  return fmt::format("{} {}\n", verb, StepListText(steps));
}

class GcImpl final : public Command {
 public:
  Usage usage() override {
    return {"gc",
            "Delete the steps of a run that no rule keeps, and what dead writers left",
            {{"RUN", "The folder that holds the steps", &path_},
             {"--keep N", "Keep the newest N steps", &keep_},
             {"--keep-every N", "Keep the steps that are multiples of N", &keep_every_},
             {"--keep-best N", "Keep the best N steps by --best-metric", &keep_best_},
             {"--keep-interval TIME", "Keep one step for each such interval: 6h, 30m", &interval_},
             {"--best-metric NAME", "The metric to rank by, if not the run's own", &metric_},
             {"--best-mode MODE", "min (the default) or max", &mode_},
             {"--step STEP", "Delete only this step, unless a rule keeps it; repeatable", &steps_},
             {"--prefix PREFIX", "Which steps, if the run has several prefixes", &prefix_},
             {"--dry-run", "Say what would go, and change nothing", &dry_run_}},
            "A step stays if it is the newest or if any rule keeps it, or an evaluator holds it. "
            "With no rule and no --step, all do.\n"
            "Nothing is deleted unless the newest step reads in full. The files of a save that\n"
            "is still running are left alone, and so are steps that were set aside.",
            "  shardkeep gc runs/a               # Only leftovers.\n"
            "  shardkeep gc runs/a --keep 3 --keep-every 10000 --dry-run\n"
            "  shardkeep gc runs/a --keep-best 2 --best-metric accuracy --best-mode max"};
  }

  Status Run(Console& console) override {
    GcOptions options;
    options.retention = Rules();
    options.naming.prefix = prefix_;
    options.steps = steps_;
    options.dry_run = dry_run_;
    options.on_progress = console.progress();
    const GcReport report = CollectGarbage(console.OpenToWrite(path_), options);
    console.json() ? console.Print(Fields(report)) : console.Print(Text(report));
    for (const std::string& failure : report.failures) console.PrintError(failure);
    return report.failures.empty() ? Status::kSuccess : Status::kTrouble;
  }

 private:
  Retention Rules() const {
    if (mode_ && mode_ != "min" && mode_ != "max") {
      Fail(ErrorCode::kInvalid, "--best-mode is min or max, not \"{}\"", Printable(*mode_));
    }
    if ((metric_ && !keep_best_) || (mode_ && !metric_)) {
      Fail(ErrorCode::kInvalid, "--best-metric goes with --keep-best, and --best-mode with both");
    }
    return {
        Signed(keep_),        Signed(keep_every_),
        Signed(keep_best_),   interval_ ? std::optional(ParseDuration(*interval_)) : std::nullopt,
        metric_.value_or(""), mode_ == "max",
        mode_.has_value()};
  }

  JsonText Fields(const GcReport& report) const {
    JsonText leftovers;
    for (const std::string& name : report.leftovers) leftovers.Add(JsonQuoted(name));
    JsonText fields;
    fields.Add("dry_run", JsonBool(dry_run_));
    fields.Add("deleted", JsonShape(report.deleted));
    fields.Add("kept", JsonShape(report.kept));
    if (!report.held.empty()) fields.Add("held", JsonShape(report.held));
    if (!report.stuck.empty()) fields.Add("stuck", JsonShape(report.stuck));
    fields.Add("leftovers", leftovers.List());
    return fields;
  }

  std::string Text(const GcReport& report) const {
    std::string text = StepsText(dry_run_ ? "would delete" : "deleted", report.deleted) +
                       StepsText(dry_run_ ? "would keep" : "kept", report.kept);
    if (!report.held.empty()) text += StepsText("an evaluator holds", report.held);
    if (!report.stuck.empty()) text += StepsText("could not delete", report.stuck);
    for (const std::string& name : report.leftovers) {
      text += fmt::format("{} the leftover {}\n", dry_run_ ? "would remove" : "removed",
                          Printable(name));
    }
    return text;
  }

  std::string path_;
  std::optional<uint64_t> keep_;
  std::optional<uint64_t> keep_every_;
  std::optional<uint64_t> keep_best_;
  std::optional<std::string> interval_;
  std::vector<std::string> steps_;
  std::optional<std::string> metric_;
  std::optional<std::string> mode_;
  std::optional<std::string> prefix_;
  bool dry_run_ = false;
};

}  // namespace

std::unique_ptr<Command> GcCommand() { return std::make_unique<GcImpl>(); }

}  // namespace shardkeep::cli
