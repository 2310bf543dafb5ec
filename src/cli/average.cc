#include "tools/convert/average.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "cli/output_options.h"

namespace shardkeep::cli {
namespace {

std::vector<double> ParseWeights(std::string_view text) {
  std::vector<double> weights;
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find(',', at), text.size());
    at = std::min(text.find_first_not_of(' ', at), end);
    const auto parsed =
        std::from_chars(text.data() + at, text.data() + end, weights.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != text.data() + end) {
      Fail(ErrorCode::kInvalid, "--weights takes numbers between commas, such as 1,2,4, not \"{}\"",
           Printable(text));
    }
    at = end + 1;
  }
  return weights;
}

class AverageImpl final : public Command {
 public:
  Usage usage() override {
    return {"average", "Write the mean of several checkpoints, or of the last steps of a run",
            output_.After(
                {{"SRC", "Checkpoints or safetensors models, or one run", &sources_},
                 {"--out DST", "A new folder, or a name that ends in .safetensors", &out_},
                 {"--last N", "The newest N committed steps of the run", &last_},
                 {"--step STEP", "These steps of the run: numbers, best, latest or all; repeatable",
                  &steps_},
                 {"--weights W,W,...", "One for each, oldest step first; any sum", &weights_}},
                {}),
            "Floating and complex leaves are summed in float64 or wider. All others come from the\n"
            "newest checkpoint. A leaf that one lacks, or that differs in shape, is an error.",
            "  shardkeep average runs/a --last 5 --out mean\n"
            "  shardkeep average a b --weights 1,3 --select params --out soup.safetensors"};
  }

  Status Run(Console& console) override {
    AverageOptions options{output_.Parsed(console), last_};
    options.steps = steps_;
    if (weights_) options.weights = ParseWeights(*weights_);
    std::vector<Location> sources;
    sources.reserve(sources_.size());
    for (const std::string& source : sources_) sources.push_back(console.Open(source));
    return RunAndReport([&] { return Average(sources, console.OpenToWrite(out_), options); },
                        console);
  }

 private:
  std::vector<std::string> sources_;
  std::string out_;
  std::vector<std::string> steps_;
  std::optional<uint64_t> last_;
  std::optional<std::string> weights_;
  OutputOptions output_;
};

}  // namespace

std::unique_ptr<Command> AverageCommand() { return std::make_unique<AverageImpl>(); }

}  // namespace shardkeep::cli
