#include <toml++/toml.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "rules/rule.h"

namespace shardkeep {
namespace {

// Room for a thousand rules or so. It also bounds the depth of dotted keys, on which toml++
// recurses.
constexpr uint64_t kMaxRuleFileBytes = 256 * kKiB;
constexpr ptrdiff_t kMaxDotsInLine = 1000;

template <typename T>
T TomlValue(const toml::node& node, std::string_view key, std::string_view expected) {
  if (const std::optional<T> value = node.value_exact<T>()) return *value;
  Fail(ErrorCode::kInvalid, "`{}` must be {}", Printable(key), expected);
}

// A single value stands for a list of one.
template <typename T>
std::vector<T> TomlList(const toml::node& node, std::string_view key, std::string_view expected) {
  if (!node.is_array()) return {TomlValue<T>(node, key, expected)};
  std::vector<T> values;
  for (const toml::node& each : *node.as_array()) {
    values.push_back(TomlValue<T>(each, key, expected));
  }
  return values;
}

double TomlNumber(const toml::node& node, std::string_view key) {
  return node.is_integer() ? static_cast<double>(node.as_integer()->get())
                           : TomlValue<double>(node, key, "a number");
}

void SetRuleField(Rule& rule, std::string_view key, const toml::node& node) {
  if (key == "target" || key == "source") {
    (key == "target" ? rule.targets : rule.sources) =
        TomlList<std::string>(node, key, "a name, or a list of names");
  } else if (key == "axes") {
    rule.axes = TomlValue<std::string>(node, key, "a text such as \"a b -> b a\"");
  } else if (key == "join") {
    rule.join = TomlValue<int64_t>(node, key, "the number of an axis");
  } else if (key == "parts") {
    rule.parts = TomlList<int64_t>(node, key, "a list of whole numbers");
  } else if (key == "sizes") {
    constexpr std::string_view kSizes = "a table of whole numbers, such as { dim = 64 }";
    if (!node.is_table()) Fail(ErrorCode::kInvalid, "`sizes` must be {}", kSizes);
    for (const auto& [name, size] : *node.as_table()) {
      rule.sizes.emplace(name.str(), TomlValue<int64_t>(size, key, kSizes));
    }
  } else if (key == "pad") {
    rule.pad = TomlValue<bool>(node, key, "true or false");
  } else if (key == "scale" || key == "offset") {
    (key == "scale" ? rule.scale : rule.offset) = TomlNumber(node, key);
  } else if (key == "dtype") {
    rule.dtype = RuleDTypeNamed(TomlValue<std::string>(node, key, "the name of a dtype"));
  } else {
    Fail(ErrorCode::kInvalid,
         "a rule has no `{}`. Its keys are target, source, axes, join, parts, sizes, pad, scale, "
         "offset and dtype",
         Printable(key));
  }
}

// `line` follows the place that is being read.
std::vector<Rule> ParseRuleFile(std::string_view text, uint32_t& line) {
  for (std::string_view rest = text; !rest.empty(); ++line) {
    const std::string_view one = rest.substr(0, rest.find('\n'));
    if (std::ranges::count(one, '.') > kMaxDotsInLine) Fail(ErrorCode::kInvalid, "it is too long");
    rest.remove_prefix(std::min(one.size() + 1, rest.size()));
  }
  line = 1;
  toml::table file;
  try {
    file = toml::parse(text);
  } catch (const toml::parse_error& error) {
    line = error.source().begin.line;
    Fail(ErrorCode::kInvalid, "it is not TOML. {}", Printable(error.description()));
  }
  std::vector<Rule> rules;
  for (const auto& [name, list] : file) {
    line = list.source().begin.line;
    if ((name != "rule" && name != "rules") || !list.is_array_of_tables() || !rules.empty()) {
      Fail(ErrorCode::kInvalid, "`{}` does not belong here. Begin each rule with a line [[rule]]",
           Printable(name.str()));
    }
    for (const toml::node& table : *list.as_array()) {
      Rule& rule = rules.emplace_back();
      for (const auto& [key, node] : *table.as_table()) {
        line = node.source().begin.line;
        SetRuleField(rule, key.str(), node);
      }
      line = table.source().begin.line;
      CheckRule(rule);
    }
  }
  if (rules.empty()) Fail(ErrorCode::kInvalid, "there is no rule. Begin each with a line [[rule]]");
  return rules;
}

}  // namespace

std::vector<Rule> ReadRules(const Location& file) {
  uint32_t line = 1;
  try {
    return ParseRuleFile(file.store->Get(file.path, kMaxRuleFileBytes), line);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalid) {
      throw Explained(error, fmt::format("in line {} of {}, ", line, file.Shown()));
    }
    // Neither says anything about a checkpoint, so a resume must not take them for its damage.
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kCorrupt) throw;
    Fail(ErrorCode::kInvalid, "cannot read the rules: {}", error.what());
  }
}

}  // namespace shardkeep
