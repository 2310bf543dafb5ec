#include "cli/command.h"
#include "cli/json.h"
#include "terminal/run_reports.h"

namespace shardkeep::cli {
namespace {

class CopyImpl final : public Command {
 public:
  Usage usage() override {
    return {
        "copy",
        "Copy steps of a run, or one checkpoint, between disks and buckets",
        {{"SRC", "A run, a step or another checkpoint", &source_},
         {"DST", "The folder of the copy. A run may have other steps there", &destination_},
         {"--step STEP", "A number, best, latest or all (the default); repeatable, or with commas",
          &options_.steps}},
        "Each step is read back and checked, and appears whole or not at all. The run's metadata, "
        "ranking and added metrics come along, and incremental steps go on sharing their files. "
        "Run it again to go on where it stopped.",
        "  shardkeep copy runs/a gs://archive/a\n"
        "  shardkeep copy gs://archive/a local --step best --step latest"};
  }

  Status Run(Console& console) override {
    options_.on_progress = console.progress();
    const CopyReport report =
        CopyRun(console.Open(source_), console.OpenToWrite(destination_), options_);
    console.json() ? console.Print(CopyFields(report)) : console.Print(CopyText(report));
    return Status::kSuccess;
  }

 private:
  std::string source_;
  std::string destination_;
  CopyRunOptions options_;
};

}  // namespace

std::unique_ptr<Command> CopyCommand() { return std::make_unique<CopyImpl>(); }

}  // namespace shardkeep::cli
