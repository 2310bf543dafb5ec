// The part of the command line that `convert`, `export` and `average` share. Each holds an
// OutputOptions, adds its arguments to its Usage, and calls Parsed when it runs.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "tools/convert/convert.h"

namespace shardkeep::cli {

// The options that say what these commands write.
class OutputOptions {
 public:
  // Those that only some commands have. `rules` stands for --metadata and --dry-run too.
  struct Offered {
    bool compression = true;
    bool rules = false;
  };

  // `arguments`, and then these. They point into this object.
  std::vector<Argument> After(std::vector<Argument> arguments, const Offered& offered);

  // Once they are filled in. A bad one is kInvalid.
  ConvertOptions Parsed(Console& console) const;

 private:
  std::vector<std::string> select_;
  std::vector<std::string> rename_;
  std::optional<std::string> dtype_;
  std::optional<std::string> compression_;
  std::optional<std::string> max_shard_size_;
  bool overwrite_ = false;
  std::optional<std::string> rules_;
  std::vector<std::string> metadata_;
  bool dry_run_ = false;
};

// Runs one of the tools, and prints what it wrote.
Status RunAndReport(const std::function<ConvertReport()>& tool, Console& console);

}  // namespace shardkeep::cli
