#include "cli/command.h"
#include "cli/json.h"
#include "terminal/run_reports.h"

namespace shardkeep::cli {
namespace {

class DiffImpl final : public Command {
 public:
  Usage usage() override {
    return {"diff",
            "Compare the structure and the values of two checkpoints, or of two runs",
            {{"A", "A checkpoint; a run means its newest step", &a_},
             {"B", "Another", &b_},
             {"--step STEP", "A number, best, latest or all. Given twice, the first is of A",
              &options_.steps},
             {"--select RULE", "Only leaves with this dotted prefix or glob; repeatable",
              &options_.select}},
            "For each array that differs it gives the largest difference, max |a - b|, and the "
            "relative one, ||a - b|| / ||a||. NaN equals NaN. Kinds of container, shardings "
            "and metadata are not compared. The exit status is 1 if anything differs.",
            "  shardkeep diff runs/a/4100 runs/a/4200 --select params\n"
            "  shardkeep diff runs/a archive/a --step all\n"
            "  shardkeep diff original mended --json"};
  }

  Status Run(Console& console) override {
    options_.on_progress = console.progress();
    const Comparison comparison = ComparePaths(console.Open(a_), console.Open(b_), options_);
    console.json() ? console.Print(ComparisonFields(comparison))
                   : console.Print(ComparisonText(comparison, console.theme()));
    return comparison.is_equal() ? Status::kSuccess : Status::kFinding;
  }

 private:
  std::string a_;
  std::string b_;
  CompareOptions options_;
};

}  // namespace

std::unique_ptr<Command> DiffCommand() { return std::make_unique<DiffImpl>(); }

}  // namespace shardkeep::cli
