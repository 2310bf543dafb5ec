// `shardkeep run` is python/shardkeep/_launch, which takes the call before it gets here. This is
// its entry in the help and in completions, and the answer of the native command.

#include "base/error.h"
#include "cli/command.h"

namespace shardkeep::cli {
namespace {

class LaunchImpl final : public Command {
 public:
  Usage usage() override {
    return {"run",
            "Start a program written for Orbax on shardkeep",
            {{"PROGRAM", "A script or -m MODULE, and its arguments", &words_}},
            "Only the `shardkeep` that the Python package installs can do this.",
            "  shardkeep run train.py --steps 100\n"
            "  shardkeep run -m package.train"};
  }

  Status Run(Console& /*console*/) override {
    Fail(ErrorCode::kInvalid, "`run` needs the Python package: use `python -m shardkeep run`");
  }

 private:
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> LaunchCommand() { return std::make_unique<LaunchImpl>(); }

}  // namespace shardkeep::cli
