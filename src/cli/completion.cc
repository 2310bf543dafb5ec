// Shell completion. `shardkeep completion` prints a short script, which has the shell ask this
// program for the candidates. A candidate may be a leaf's name, which is anybody's text: the
// scripts read it as one line of data, and have it quoted, so that no shell ever runs it.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "open/open.h"
#include "run/step_choice.h"

namespace shardkeep::cli {
namespace {

// With no candidate, each script falls back on the names of files.
constexpr std::string_view kBashScript = R"sh(_shardkeep() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do
    printf -v word %q "$word"
    COMPREPLY+=("$word")
  done < <(shardkeep __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _shardkeep shardkeep
)sh";

constexpr std::string_view kZshScript = R"sh(#compdef shardkeep
_shardkeep() {
  local -a found
  found=(${(f)"$(shardkeep __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
  if (( ${#found} )); then compadd -- "${found[@]}"; else _files; fi
}
compdef _shardkeep shardkeep
)sh";

constexpr std::string_view kFishScript = R"sh(function __shardkeep_complete
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  shardkeep __complete $words[2..-1] "$current" 2>/dev/null
end
complete -c shardkeep -n '__shardkeep_complete | string length -q' -f -a '(__shardkeep_complete)'
)sh";

// What the words before the last have said.
struct TypedSoFar {
  std::vector<std::string> positionals;
  std::optional<std::string> step;
  std::string placeholder;  // Of the value that the last word is, such as "STEP".
};

TypedSoFar ReadTypedWords(const Usage& usage, std::span<const std::string> words) {
  TypedSoFar typed;
  for (const std::string& word : words) {
    if (word == "=") continue;  // Bash makes three words of `--step=5`.
    if (!typed.placeholder.empty()) {
      if (std::exchange(typed.placeholder, "") == "STEP") typed.step = word;
    } else if (!word.starts_with('-')) {
      typed.positionals.push_back(word);
    } else {
      for (const Argument& argument : usage.arguments) {
        if (argument.name.starts_with(word + " "))
          typed.placeholder = argument.name.substr(word.size() + 1);
      }
    }
  }
  const size_t next = typed.positionals.size();
  if (typed.placeholder.empty() && next < usage.arguments.size() &&
      !usage.arguments[next].name.starts_with('-')) {
    typed.placeholder = usage.arguments[next].name;
  }
  return typed;
}

// The names of leaves that start with `start`, each up to the end of its next key.
std::vector<std::string> LeafNamesFrom(const Checkpoint& checkpoint, const std::string& start) {
  std::set<std::string> names;
  std::set<std::string> shortened;
  for (const Leaf& leaf : checkpoint.leaves) {
    const std::string name = NameOf(leaf.path);
    if (!name.starts_with(start)) continue;
    names.insert(name);
    shortened.insert(name.substr(0, name.find('.', start.size())));
  }
  // A shell takes a sole candidate for the whole word.
  const std::set<std::string>& offered = shortened.size() > 1 ? shortened : names;
  return {offered.begin(), offered.end()};
}

std::vector<std::string> ValuesFor(const TypedSoFar& typed, const std::string& start,
                                   const Console& console) {
  const std::string& kind = typed.placeholder;
  if (kind == "SHELL") return {"bash", "fish", "zsh"};
  if (kind == "MODE") return {"max", "min"};
  if (kind == "KIND") return {"fast", "none", "small", "zstd"};
  if (kind == "TYPE") return {"bf16", "bfloat16", "float16", "float32", "float64", "fp16", "fp32"};
  std::vector<std::string> values;
  if (kind == "STEP") values = {"best", "latest"};
  // A key press must not wait for a network.
  if (typed.positionals.empty() || typed.positionals[0].find("://") != std::string::npos)
    return values;
  try {
    if (kind == "LEAF" || kind == "RULE") {
      return LeafNamesFrom(OpenCheckpoint(console.Open(typed.positionals[0], typed.step)), start);
    }
    if (auto run = kind == "STEP" ? RunAt(console.Open(typed.positionals[0])) : std::nullopt) {
      run->Refresh();
      for (const int64_t step : run->Numbers()) values.push_back(std::to_string(step));
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
  }
  return values;
}

std::vector<std::string> CandidatesFor(const std::vector<Usage>& commands,
                                       std::span<const std::string> words, const Console& console) {
  std::vector<std::string> candidates;
  if (words.size() == 1) {
    for (const Usage& usage : commands) candidates.push_back(usage.name);
    if (words[0].starts_with('-')) candidates = {"--help", "--version"};
    return candidates;
  }
  const auto usage = std::ranges::find(commands, words[0], &Usage::name);
  if (usage == commands.end()) return {};
  if (!words.back().starts_with('-')) {
    return ValuesFor(ReadTypedWords(*usage, words.subspan(1, words.size() - 2)), words.back(),
                     console);
  }
  candidates = {"--help", "--json"};
  for (const Argument& argument : usage->arguments)
    candidates.push_back(argument.name.substr(0, argument.name.find(' ')));
  return candidates;
}

class CompletionImpl final : public Command {
 public:
  Usage usage() override {
    return {"completion",
            "Print a script that completes commands, options, steps and leaves",
            {{"SHELL", "bash, zsh or fish", &shell_}},
            "Put the line for your shell into its start-up file.",
            "  shardkeep completion fish | source\n"
            "  eval \"$(shardkeep completion bash)\"\n"
            "  eval \"$(shardkeep completion zsh)\"     # After compinit."};
  }

  Status Run(Console& console) override {
    const std::map<std::string, std::string_view> scripts = {
        {"bash", kBashScript}, {"fish", kFishScript}, {"zsh", kZshScript}};
    const auto script = scripts.find(shell_);
    if (script == scripts.end()) {
      Fail(ErrorCode::kInvalid, "the shell is bash, zsh or fish, not \"{}\"", Printable(shell_));
    }
    JsonText fields;
    fields.Add("script", JsonQuoted(script->second));
    console.json() ? console.Print(fields) : console.PrintAsItIs(script->second);
    return Status::kSuccess;
  }

 private:
  std::string shell_;
};

}  // namespace

std::string Completions(const std::vector<Usage>& commands, std::span<const std::string> words,
                        const Console& console) {
  std::string lines;
  if (words.empty()) return lines;
  for (const std::string& candidate : CandidatesFor(commands, words, console)) {
    // A name with a line break or an escape cannot be offered as text.
    if (candidate.starts_with(words.back()) && Printable(candidate) == candidate)
      lines += candidate + "\n";
  }
  return lines;
}

std::unique_ptr<Command> CompletionCommand() { return std::make_unique<CompletionImpl>(); }

}  // namespace shardkeep::cli
