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

// How far a word may be from a command's name for that to be suggested.
constexpr size_t kMaxTypos = 2;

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
  const bool is_list = std::holds_alternative<std::vector<std::string>*>(argument.value);
  CLI::Option* option =
      app.add_option(name == "--step" && is_list ? "--step,--steps" : name, CLI::callback_t(store))
          ->required(std::holds_alternative<std::string*>(argument.value));
  if (!is_list) return;
  option->take_all();
  if (name == "--step") option->delimiter(',');
  if (option->get_positional()) option->expected(1, -1)->allow_extra_args()->required();
}

void Declare(const Usage& usage, CLI::App& program) {
  CLI::App& app = *program.add_subcommand(usage.name, usage.summary);
  for (const Argument& argument : usage.arguments) Declare(argument, app);
  app.add_flag("--json");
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

Parsed Parse(const std::vector<Usage>& commands, const std::vector<std::string>& arguments,
             size_t width) {
  CLI::App program{"", "shardkeep"};
  program.set_help_flag("-h,--help", "Print this help");
  program.set_version_flag("--version", "shardkeep " SHARDKEEP_VERSION, "Print the version");
  program.add_flag("--json")->group("");
  program.require_subcommand(0, 1);
  for (const Usage& usage : commands) Declare(usage, program);
  const auto named_command = [&]() -> std::optional<size_t> {
    for (size_t i = 0; i < commands.size(); ++i) {
      if (program.got_subcommand(commands[i].name)) return i;
    }
    return std::nullopt;
  };

  try {
    program.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    const std::optional<size_t> command = named_command();
    return {.text = HelpText(commands, command ? &commands[*command] : nullptr, width)};
  } catch (const CLI::CallForVersion& version) {
    return {.text = fmt::format("{}\n", version.what())};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> named = program.get_subcommands();
    if (named.empty() && !arguments[0].starts_with('-')) FailUnknown(arguments[0], commands);
    Fail(ErrorCode::kInvalid, "{}. See `shardkeep {}--help`.", Printable(error.what()),
         named.empty() ? "" : named[0]->get_name() + " ");
  }
  if (const std::optional<size_t> command = named_command()) return {.command = command};
  Fail(ErrorCode::kInvalid, "a command is needed.\n\n{}", HelpText(commands, nullptr, width));
}

}  // namespace shardkeep::cli
