// What each subcommand of `shardkeep` implements. cli::Run asks every Command for its Usage, parses
// the command line into the variables that those point to, and runs the one that was named.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  // positional arguments, of which it needs one, or each use of its option; for a STEP, commas
  // separate values too.
  std::variant<bool*, std::string*, std::optional<std::string>*, std::optional<uint64_t>*,
               std::vector<std::string>*>
      value;
};

// Every command also has --json and --help.
struct Usage {
  std::string name;
  std::string summary;
  std::vector<Argument> arguments;
  std::string notes;     // For --help: one paragraph.
  std::string examples;  // In lines of up to 80 columns.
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
std::unique_ptr<Command> ExportCommand();
std::unique_ptr<Command> AverageCommand();
std::unique_ptr<Command> DoctorCommand();
std::unique_ptr<Command> CopyCommand();
std::unique_ptr<Command> LaunchCommand();
std::unique_ptr<Command> CompletionCommand();

// For a command that reads one checkpoint; see Console::Open.
inline Argument StepArgument(std::optional<std::string>& step) {
  return {"--step STEP", "This step of a run: a number, best or latest", &step};
}

// The text of --help, for one command or, if that is null, for the program.
std::string HelpText(const std::vector<Usage>& commands, const Usage* command, size_t width);

// What the completion scripts call the program with, before the words of the line so far. It prints
// what the last of them may become, one on each line.
inline constexpr std::string_view kCompleteWord = "__complete";
std::string Completions(const std::vector<Usage>& commands, std::span<const std::string> words,
                        const Console& console);

struct Parsed {
  std::optional<size_t> command;  // Nothing if the call asks only for `text`.
  std::string text;               // The help, or the version.
};

// Fills in the arguments of the command that is named. A wrong call is kInvalid.
Parsed Parse(const std::vector<Usage>& commands, const std::vector<std::string>& arguments,
             size_t width);

}  // namespace shardkeep::cli
