#include "tools/verify/verify.h"

#include "cli/command.h"
#include "cli/json.h"
#include "terminal/reports.h"
#include "tools/inspect/listing.h"

namespace shardkeep::cli {
namespace {

JsonText VerdictFields(const Verdict& verdict) {
  JsonText non_finite;
  for (const NonFiniteLeaf& leaf : verdict.non_finite) {
    JsonText fields;
    fields.Add("path", JsonPath(leaf.path));
    fields.Add("nan", std::to_string(leaf.nan));
    fields.Add("infinite", std::to_string(leaf.infinite));
    non_finite.Add(fields.Object());
  }
  JsonText fields;
  fields.Add("path", JsonQuoted(verdict.location.Url()));
  fields.Add("state", JsonQuoted(NameOf(verdict.state)));
  fields.Add("problems", JsonProblems(verdict.problems));
  fields.Add("lost", JsonPaths(PathsOf(verdict.lost)));
  fields.Add("non_finite", non_finite.List());
  fields.Add("other_items", JsonStrings(verdict.other_items));
  fields.Add("checksums", JsonQuoted(verdict.checksums()));
  fields.Add("format", JsonQuoted(verdict.format));
  fields.Add("leaves", std::to_string(verdict.leaves));
  fields.Add("bytes", std::to_string(verdict.bytes));
  return fields;
}

JsonText VerificationFields(const Verification& verification) {
  JsonText fields = VerdictFields(verification);
  fields.Add("quick", JsonBool(verification.quick));
  fields.Add("next_step", JsonQuoted(NextStep(verification)));
  if (!verification.run) return fields;
  JsonText steps;
  JsonText skipped;
  for (const auto& [step, verdict] : verification.steps) {
    JsonText each = verdict ? VerdictFields(*verdict) : JsonText();
    each.Add("step", std::to_string(step.number));
    each.Add("name", JsonQuoted(step.name));
    if (!verdict) each.Add("state", JsonQuoted(NameOf(step.state)));
    (verdict ? steps : skipped).Add(each.Object());
  }
  const StepVerdict* intact = verification.NewestIntact();
  fields.Add("steps", steps.List());
  fields.Add("skipped", skipped.List());
  fields.Add("newest_intact", intact != nullptr ? std::to_string(intact->step.number) : "null");
  return fields;
}

class VerifyImpl final : public Command {
 public:
  Usage usage() override {
    return {"verify",
            "Read a checkpoint, or every step of a run, and say what is wrong",
            {{"PATH", "A run, a step, an item or a single file", &path_},
             StepArgument(step_),
             {"--quick", "Check only the structure and the sizes of files", &options_.quick},
             {"--nan", "Also report values that are NaN or infinite", &options_.nan}},
            "A checkpoint is healthy, recoverable (it has faults, but every value survives)\n"
            "or damaged (some values are gone). The exit status is 1 unless every step is\n"
            "healthy and, with --nan, finite.",
            "  shardkeep verify runs/a/4200\n"
            "  shardkeep verify runs/a --nan     # Names the newest step that has no NaN.\n"
            "  shardkeep verify download --quick --json"};
  }

  Status Run(Console& console) override {
    options_.on_progress = console.progress();
    const Verification verification = Verify(console.Open(path_, step_), options_);
    if (console.json()) {
      console.Print(VerificationFields(verification));
    } else {
      console.Print(VerificationText(verification, console.theme()));
    }
    return verification.AnyStepNeedsAttention() ? Status::kFinding : Status::kSuccess;
  }

 private:
  std::string path_;
  std::optional<std::string> step_;
  VerifyOptions options_;
};

}  // namespace

std::unique_ptr<Command> VerifyCommand() { return std::make_unique<VerifyImpl>(); }

}  // namespace shardkeep::cli
