// Parses the command line for cli::Run, against the Usage of each command. It keeps the parsing
// library, CLI11, out of every other file.

#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"

namespace shardkeep::cli {

struct Parsed {
  std::optional<size_t> command;  // Nothing if the call asks only for `text`.
  std::string text;               // The help, or the version.
};

// Fills in the arguments of the command that is named. A wrong call is kInvalid.
Parsed Parse(const std::vector<Usage>& commands, const std::vector<std::string>& arguments);

}  // namespace shardkeep::cli
