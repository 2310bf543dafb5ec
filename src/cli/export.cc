#include "base/error.h"
#include "base/text.h"
#include "cli/output_options.h"
#include "tools/convert/export_model.h"

namespace shardkeep::cli {
namespace {

// For an option that is "error" unless it is `other`.
bool IsChosen(const std::optional<std::string>& value, std::string_view name,
              std::string_view other) {
  if (!value || value == "error" || value == other) return value == other;
  Fail(ErrorCode::kInvalid, "{} takes error or {}, not \"{}\"", name, other, Printable(*value));
}

class ExportImpl final : public Command {
 public:
  Usage usage() override {
    return {
        "export", "Write a model to publish, by running the rules that import it backward",
        output_.After(
            {{"SRC", "A checkpoint or a safetensors model; a run means its newest step", &source_},
             {"DST", "A folder, or a name that ends in .safetensors", &out_},
             StepArgument(step_),
             {"--template PATH", "A model that gives the names, shapes and dtypes", &template_},
             {"--missing CHOICE", "keep: take what SRC lacks from the template", &missing_},
             {"--extra CHOICE", "ignore: leave out what has no place in the model", &extra_}},
            {.compression = false, .rules = true}),
        "A folder gets model.safetensors, in shards above 5GB, and the template's other files, "
        "such "
        "as its config and tokenizer. A leaf that would be left out is an error.",
        "  shardkeep export runs/a out --rules llama.toml --template hf://org/model\n"
        "  shardkeep export runs/a out --select params --rename params= --dry-run"};
  }

  Status Run(Console& console) override {
    ModelOptions options{output_.Parsed(console)};
    options.match = {IsChosen(missing_, "--missing", "keep"),
                     IsChosen(extra_, "--extra", "ignore")};
    const Location out = console.OpenToWrite(out_);
    if (template_) options.template_model = console.Open(*template_);
    Group alone;
    return RunAndReport(
        [&] { return ExportModel(console.Open(source_, step_), out, options, alone); }, console);
  }

 private:
  std::string source_;
  std::string out_;
  std::optional<std::string> step_;
  std::optional<std::string> template_;
  std::optional<std::string> missing_;
  std::optional<std::string> extra_;
  OutputOptions output_;
};

}  // namespace

std::unique_ptr<Command> ExportCommand() { return std::make_unique<ExportImpl>(); }

}  // namespace shardkeep::cli
