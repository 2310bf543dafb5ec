// What each subcommand of `shardkeep` implements. cli::Run asks every Command for its Usage, parses
// the command line into the variables that those point to, and runs the one that was named.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/console.h"

namespace shardkeep::cli {

enum class Status : uint8_t {
  kSuccess = 0,
  kFinding = 1,  // Damage, a difference, or a failed check.
  kTrouble = 2,  // A wrong call, no checkpoint, or a failure of the storage.
};

struct Argument {
  // "PATH" for a positional argument, "--quick" for a flag, "--out DIR" for an option.
  std::string name;
  std::string help;
  // Where the value goes. A plain string is required; a number is not negative. A list takes all
  // positional arguments, of which it needs one, or each use of its option.
  std::variant<bool*, std::string*, std::optional<std::string>*, std::optional<uint64_t>*,
               std::vector<std::string>*>
      value;
};

// Every command also has --json and --help.
struct Usage {
  std::string name;
  std::string summary;
  std::vector<Argument> arguments;
  std::string notes;     // For --help, in lines of up to 80 columns.
  std::string examples;  // Likewise.
};

// To add a command: a file like verify.cc, a line below, and one in run.cc.
class Command {
 public:
  virtual ~Command() = default;

  // The arguments point into this object, and are filled in before Run.
  virtual Usage usage() = 0;

  // An Error that it throws is printed, and decides the exit status.
  virtual Status Run(Console& console) = 0;
};

std::unique_ptr<Command> GcCommand();
std::unique_ptr<Command> LsCommand();
std::unique_ptr<Command> ShowCommand();
std::unique_ptr<Command> VerifyCommand();
std::unique_ptr<Command> RepairCommand();
std::unique_ptr<Command> DiffCommand();
std::unique_ptr<Command> ConvertCommand();
std::unique_ptr<Command> AverageCommand();
std::unique_ptr<Command> DoctorCommand();

struct Parsed {
  std::optional<size_t> command;  // Nothing if the call asks only for `text`.
  std::string text;               // The help, or the version.
};

// Fills in the arguments of the command that is named. A wrong call is kInvalid.
Parsed Parse(const std::vector<Usage>& commands, const std::vector<std::string>& arguments);

}  // namespace shardkeep::cli
