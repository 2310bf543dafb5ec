#include "tools/repair/repair.h"

#include "cli/command.h"
#include "cli/json.h"
#include "terminal/reports.h"

namespace shardkeep::cli {
namespace {

std::string JsonUrl(const std::optional<Location>& location) {
  return location ? JsonQuoted(location->Url()) : "null";
}

JsonText ReportFields(const RepairReport& report) {
  JsonText fields;
  fields.Add("path", JsonUrl(report.found.location));
  fields.Add("state", JsonQuoted(NameOf(report.found.state)));
  fields.Add("problems", JsonProblems(report.found.problems));
  fields.Add("actions", JsonStrings(report.actions));
  fields.Add("changed", JsonBool(report.changed));
  fields.Add("out", JsonUrl(report.out));
  fields.Add("fill_from", JsonUrl(report.fill_from));
  fields.Add("filled", JsonPaths(report.filled));
  fields.Add("lost", JsonPaths(report.lost));
  fields.Add("other_items", JsonStrings(report.found.other_items));
  fields.Add("obstacle", report.obstacle.empty() ? "null" : JsonQuoted(report.obstacle));
  return fields;
}

class RepairImpl final : public Command {
 public:
  Usage usage() override {
    return {"repair",
            "Mend a checkpoint, or save what is left of it",
            {{"PATH", "A step, an item or a single file; a run means its newest step", &path_},
             StepArgument(step_),
             {"--out DIR", "Write a new checkpoint, with checksums", &out_},
             {"--in-place", "Add or replace only index and metadata files", &options_.in_place},
             {"--dry-run", "Print the plan and change nothing", &options_.dry_run},
             {"--fill-from OTHER", "With --out: take lost leaves from another step", &fill_from_}},
            "Without --out or --in-place it only prints the plan. --in-place copies no array\n"
            "data, keeps what it replaces in .shardkeep-originals, and is safe to interrupt.\n"
            "The exit status is 1 if a leaf stays lost, a fault stays unmended, or the new\n"
            "checkpoint lacks an item that is in another format.",
            "  shardkeep repair runs/a/4200 --in-place\n"
            "  shardkeep repair runs/a/4200 --out mended\n"
            "  shardkeep repair runs/a/4200 --out mended --fill-from runs/a/4100"};
  }

  Status Run(Console& console) override {
    if (options_.in_place) CheckWritable(path_);
    if (out_) options_.out = console.OpenToWrite(*out_);
    if (fill_from_) options_.fill_from = console.Open(*fill_from_);
    options_.on_progress = console.progress();
    const RepairReport report = Repair(console.Open(path_, step_), options_);
    if (console.json()) {
      console.Print(ReportFields(report));
    } else {
      console.Print(RepairText(report, console.theme()));
    }
    return report.is_complete() ? Status::kSuccess : Status::kFinding;
  }

 private:
  std::string path_;
  std::optional<std::string> step_;
  std::optional<std::string> out_;
  std::optional<std::string> fill_from_;
  RepairOptions options_;
};

}  // namespace

std::unique_ptr<Command> RepairCommand() { return std::make_unique<RepairImpl>(); }

}  // namespace shardkeep::cli
