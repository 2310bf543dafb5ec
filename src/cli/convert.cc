#include "cli/output_options.h"

namespace shardkeep::cli {
namespace {

class ConvertImpl final : public Command {
 public:
  Usage usage() override {
    return {
        "convert", "Write a checkpoint, or a part of it, as a new one or as safetensors",
        output_.After(
            {{"SRC", "A checkpoint or a safetensors model; a run means its newest step", &source_},
             {"DST", "A new folder, or a name that ends in .safetensors", &out_},
             StepArgument(step_)},
            {.rules = true}),
        "--select, --rename and --rules apply in that order, and must each match. DST appears "
        "whole or not at all. In safetensors the names are dotted, and values that are not\n"
        "arrays are left out and listed.",
        "  shardkeep convert runs/a model.safetensors --select params --rename params=\n"
        "  shardkeep convert runs/a out/model.safetensors --max-shard-size 5GB\n"
        "  shardkeep convert model.safetensors ckpt --dtype bfloat16 --compression small\n"
        "  shardkeep convert hf://org/model ckpt --rules llama.toml --dry-run"};
  }

  Status Run(Console& console) override {
    const ConvertOptions options = output_.Parsed(console);
    return RunAndReport(
        [&] { return Convert(console.Open(source_, step_), console.OpenToWrite(out_), options); },
        console);
  }

 private:
  std::string source_;
  std::string out_;
  std::optional<std::string> step_;
  OutputOptions output_;
};

}  // namespace

std::unique_ptr<Command> ConvertCommand() { return std::make_unique<ConvertImpl>(); }

}  // namespace shardkeep::cli
