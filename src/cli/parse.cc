// The one file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"

namespace shardkeep::cli {
namespace {

// Where the descriptions start in --help.
constexpr size_t kHelpColumn = 24;
// How far a word may be from a command's name for that to be suggested.
constexpr size_t kMaxTypos = 2;

constexpr std::string_view kSummary =
    "Look into, check, repair and convert the checkpoints of shardkeep, Orbax and\n"
    "Flax, and safetensors models.\n";
constexpr std::string_view kFooter =
    R"(A path is a run, a step, an item or a single file. Every command takes --json,
and has examples in its --help.

Exit status: 0 for success, 1 for a finding (damage, a difference), 2 for a wrong
call, no checkpoint, or a failure of the storage.

Examples:
  shardkeep ls runs/a
  shardkeep verify runs/a/4200
  shardkeep repair runs/a/4200 --out mended)";

uint64_t ParseNumber(const std::string& option, std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    throw CLI::ValidationError(fmt::format("{} takes a whole number, not \"{}\"", option, text));
  }
  return number;
}

void Declare(const Argument& argument, CLI::App& app) {
  const size_t space = argument.name.find(' ');
  const std::string name = argument.name.substr(0, space);
  if (bool* const* flag = std::get_if<bool*>(&argument.value)) {
    app.add_flag(name, **flag, argument.help);
    return;
  }
  const auto store = [name, value = argument.value](const CLI::results_t& words) {
    if (const auto* number = std::get_if<std::optional<uint64_t>*>(&value)) {
      **number = ParseNumber(name, words[0]);
    } else if (const auto* text = std::get_if<std::string*>(&value)) {
      **text = words[0];
    } else if (const auto* list = std::get_if<std::vector<std::string>*>(&value)) {
      **list = words;
    } else {
      *std::get<std::optional<std::string>*>(value) = words[0];
    }
    return true;
  };
  CLI::Option* option =
      app.add_option(name, CLI::callback_t(store), argument.help)
          ->type_name(space == std::string::npos ? "" : argument.name.substr(space + 1))
          ->required(std::holds_alternative<std::string*>(argument.value));
  if (!std::holds_alternative<std::vector<std::string>*>(argument.value)) return;
  option->take_all();
  if (option->get_positional()) option->expected(1, -1)->allow_extra_args()->required();
}

void Declare(const Usage& usage, CLI::App& program) {
  CLI::App& app = *program.add_subcommand(usage.name, usage.summary);
  app.group("Commands");
  for (const Argument& argument : usage.arguments) Declare(argument, app);
  app.add_flag("--json")->description("Print one JSON object, for errors too");
  app.footer(fmt::format("{}\n\nExamples:\n{}", usage.notes, usage.examples));
}

[[noreturn]] void FailUnknown(const std::string& word, const std::vector<Usage>& commands) {
  std::vector<std::string> names(commands.size());
  std::ranges::transform(commands, names.begin(), &Usage::name);
  const std::vector<size_t> near = LikelyMeant(word, names, kMaxTypos);
  const std::string hint = near.empty() ? "" : fmt::format(" Did you mean {}?", names[near[0]]);
  Fail(ErrorCode::kInvalid, "\"{}\" is not a command.{} See `shardkeep --help`.", Printable(word),
       hint);
}

}  // namespace

Parsed Parse(const std::vector<Usage>& commands, const std::vector<std::string>& arguments) {
  CLI::App program{std::string(kSummary), "shardkeep"};
  program.get_formatter()->column_width(kHelpColumn);
  program.get_formatter()->label("SUBCOMMAND", "COMMAND");
  program.get_formatter()->label("REQUIRED", "");
  program.get_formatter()->label("Positionals", "Arguments");
  program.set_help_flag("-h,--help", "Print this help");
  program.set_version_flag("--version", "shardkeep " SHARDKEEP_VERSION, "Print the version");
  program.add_flag("--json")->group("");
  program.require_subcommand(0, 1);
  for (const Usage& usage : commands) Declare(usage, program);
  program.footer(std::string(kFooter));

  try {
    program.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.text = program.help()};
  } catch (const CLI::CallForVersion& version) {
    return {.text = fmt::format("{}\n", version.what())};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> named = program.get_subcommands();
    if (named.empty() && !arguments[0].starts_with('-')) FailUnknown(arguments[0], commands);
    Fail(ErrorCode::kInvalid, "{}. See `shardkeep {}--help`.", Printable(error.what()),
         named.empty() ? "" : named[0]->get_name() + " ");
  }
  for (size_t i = 0; i < commands.size(); ++i) {
    if (program.got_subcommand(commands[i].name)) return {.command = i};
  }
  Fail(ErrorCode::kInvalid, "a command is needed.\n\n{}", program.help());
}

}  // namespace shardkeep::cli
