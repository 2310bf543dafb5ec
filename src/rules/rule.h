// A rule for weights says which stored tensors make a leaf; docs/weights.md has the notation. Rules
// are plain data. They come from Python or from a TOML file, and ApplyRules (apply.h) uses them.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "array/box.h"
#include "array/dtype.h"
#include "store/location.h"

namespace shardkeep {

struct Rule {
  // Names with placeholders; see name_pattern.h. At most one side has several. They are the parts
  // of a join, or without `join`, targets that each get the whole source.
  std::vector<std::string> targets;
  std::vector<std::string> sources;
  std::optional<std::string> axes;  // See axes_pattern.h.
  std::optional<int64_t> join;      // Among a source's own axes. Negative ones count from the end.
  Dims parts;                       // The proportions of the joined parts, or empty.
  std::map<std::string, int64_t> sizes;
  bool pad = false;
  double scale = 1;
  double offset = 0;
  std::optional<DType> dtype;  // Of the leaf.
};

// kInvalid for a rule that could fit no checkpoint. The message names it.
void CheckRule(const Rule& rule);

// As it would be written in Python, and safe for a message: Rule("w", "l.{i}.w", "l a b -> l b a").
std::string RuleText(const Rule& rule);

// kInvalid unless this is the name of a dtype.
DType RuleDTypeNamed(std::string_view name);

// The checked rules of a TOML file, which has a [[rule]] table for each. kInvalid gives the line.
std::vector<Rule> ReadRules(const Location& file);

}  // namespace shardkeep
