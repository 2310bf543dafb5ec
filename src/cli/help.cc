// Lays out --help. CLI11's own layout does not wrap its lines.

#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"

namespace shardkeep::cli {
namespace {

// Lines are as long as the terminal's, within what reads well.
constexpr size_t kUsualHelpWidth = 80;
constexpr size_t kWidestHelp = 100;
// Where the descriptions of commands, and of arguments, start.
constexpr size_t kCommandColumn = 14;
constexpr size_t kArgumentColumn = 24;

std::string HelpEntry(const Theme& theme, size_t column, const std::string& name,
                      const std::string& help) {
  const std::string lead = fmt::format("  {:{}}", name, column - 2);
  if (lead.ends_with("  ")) return theme.Paragraph(lead, help);
  return fmt::format("  {}\n{}", name, theme.Paragraph(std::string(column, ' '), help));
}

std::string ProgramHelp(const std::vector<Usage>& commands, const Theme& theme) {
  std::string text = theme.Paragraph("",
                                     "Look into, check, repair, copy and convert the checkpoints "
                                     "of shardkeep, Orbax and Flax, and "
                                     "safetensors models.");
  text += "\nUsage: shardkeep COMMAND ...\n\nCommands:\n";
  for (const Usage& usage : commands)
    text += HelpEntry(theme, kCommandColumn, usage.name, usage.summary);
  return text + "\nOptions:\n" + HelpEntry(theme, kCommandColumn, "-h, --help", "Print this help") +
         HelpEntry(theme, kCommandColumn, "--version", "Print the version") + "\n" +
         theme.Paragraph("",
                         "A path is a run, a step, an item or a single file. Every command takes "
                         "--json, and has "
                         "examples in its --help.") +
         "\n" +
         theme.Paragraph(
             "",
             "Exit status: 0 for success, 1 for a finding (damage, a difference), 2 for a wrong "
             "call, no checkpoint, or a failure of the storage.") +
         "\nExamples:\n"
         "  shardkeep ls runs/a\n"
         "  shardkeep verify runs/a/4200\n"
         "  shardkeep repair runs/a/4200 --out mended\n";
}

std::string CommandHelp(const Usage& usage, const Theme& theme) {
  std::string synopsis = fmt::format("shardkeep {} [OPTIONS]", usage.name);
  std::string positionals;
  std::string options;
  for (const Argument& argument : usage.arguments) {
    const bool is_option = argument.name.starts_with('-');
    (is_option ? options : positionals) +=
        HelpEntry(theme, kArgumentColumn, argument.name, argument.help);
    const bool is_required = std::holds_alternative<std::string*>(argument.value);
    const bool is_list = std::holds_alternative<std::vector<std::string>*>(argument.value);
    if (is_required || (is_list && !is_option)) {
      synopsis += fmt::format(" {}{}", argument.name, is_list ? "..." : "");
    } else if (!is_option) {
      synopsis += fmt::format(" [{}]", argument.name);
    }
  }
  options += HelpEntry(theme, kArgumentColumn, "--json", "Print one JSON object, for errors too");
  options += HelpEntry(theme, kArgumentColumn, "-h, --help", "Print this help");
  std::string notes = usage.notes;
  std::ranges::replace(notes, '\n', ' ');
  return fmt::format("{}\n{}\nArguments:\n{}\nOptions:\n{}\n{}\nExamples:\n{}\n",
                     theme.Paragraph("", usage.summary), theme.Paragraph("Usage: ", synopsis),
                     positionals, options, theme.Paragraph("", notes), usage.examples);
}

}  // namespace

std::string HelpText(const std::vector<Usage>& commands, const Usage* command, size_t width) {
  const Theme theme{.width = width == 0 ? kUsualHelpWidth : std::min(width, kWidestHelp)};
  return command == nullptr ? ProgramHelp(commands, theme) : CommandHelp(*command, theme);
}

}  // namespace shardkeep::cli
