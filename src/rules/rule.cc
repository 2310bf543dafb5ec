#include "rules/rule.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "rules/axes_pattern.h"
#include "rules/name_pattern.h"
#include "tree/selection.h"

namespace shardkeep {
namespace {

// Keeps a message short, whatever a rule lists.
constexpr size_t kRuleNamesShown = 4;
constexpr size_t kRuleTextBytes = 200;

std::string QuotedInRule(std::string_view text) {
  return fmt::format("\"{}\"", Clipped(text, kRuleTextBytes));
}

std::string SideText(const std::vector<std::string>& names) {
  std::vector<std::string> quoted(names.size());
  std::ranges::transform(names, quoted.begin(), QuotedInRule);
  return quoted.size() == 1 ? quoted[0] : "[" + Abridged(quoted, kRuleNamesShown) + "]";
}

// Returns the number of its placeholders.
size_t CheckSide(const std::vector<std::string>& names, std::string_view side) {
  if (names.empty()) Fail(ErrorCode::kInvalid, "it has no {}", side);
  const std::vector<std::string> placeholders = NamePattern(names[0]).placeholders();
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (NamePattern(name).placeholders() != placeholders) {
      Fail(ErrorCode::kInvalid, "each {} must have the same placeholders, in the same order", side);
    }
    if (!seen.insert(name).second) {
      Fail(ErrorCode::kInvalid, "the {} {} is used twice", side, QuotedInRule(name));
    }
  }
  return placeholders.size();
}

void CheckJoin(const Rule& rule) {
  const size_t parts = std::max(rule.sources.size(), rule.targets.size());
  if (rule.sources.size() > 1 && rule.targets.size() > 1) {
    Fail(ErrorCode::kInvalid, "only one side may list several names");
  }
  if (rule.sources.size() > 1 && !rule.join) {
    Fail(ErrorCode::kInvalid, "several sources need `join`, the axis on which they are joined");
  }
  if (rule.pad && rule.join && rule.targets.size() > 1) {
    Fail(ErrorCode::kInvalid, "it cannot both take a tensor apart and pad the parts");
  }
  const auto is_bad = [](int64_t part) { return part < 1 || part > INT32_MAX; };
  if (!rule.parts.empty() &&
      (!rule.join || rule.parts.size() != parts || std::ranges::any_of(rule.parts, is_bad))) {
    Fail(ErrorCode::kInvalid, "`parts` goes with `join`, and has a positive number for each name");
  }
}

void CheckAxes(const Rule& rule, size_t source_placeholders, size_t target_placeholders) {
  if (!rule.axes && !rule.sizes.empty()) {
    Fail(ErrorCode::kInvalid, "`sizes` gives the sizes of names in `axes`, but there is none");
  }
  if (!rule.axes) return;
  const AxesPattern axes(*rule.axes);
  axes.CheckCanLead(Side::kSource, source_placeholders);
  axes.CheckCanLead(Side::kTarget, target_placeholders);
  for (const auto& [name, size] : rule.sizes) {
    if (std::ranges::count(axes.names(), name) == 0 || name == AxesPattern::kEllipsis) {
      Fail(ErrorCode::kInvalid, "`sizes` has {}, which `axes` lacks", QuotedInRule(name));
    }
    if (size < 1) Fail(ErrorCode::kInvalid, "the size of {} must be positive, not {}", name, size);
  }
}

}  // namespace

void CheckRule(const Rule& rule) {
  try {
    const size_t in_target = CheckSide(rule.targets, "target");
    CheckAxes(rule, CheckSide(rule.sources, "source"), in_target);
    CheckJoin(rule);
    if (!std::isfinite(rule.scale) || rule.scale == 0 || !std::isfinite(rule.offset)) {
      Fail(ErrorCode::kInvalid, "`scale` and `offset` must be finite, and `scale` not 0");
    }
  } catch (const Error& error) {
    throw Explained(error, RuleText(rule) + " is not valid: ");
  }
}

std::string RuleText(const Rule& rule) {
  std::string text = fmt::format("Rule({}, {}", SideText(rule.targets), SideText(rule.sources));
  if (rule.axes) text += ", " + QuotedInRule(*rule.axes);
  if (rule.join) text += fmt::format(", join={}", *rule.join);
  if (!rule.parts.empty()) text += ", parts=" + ShapeText(rule.parts);
  std::vector<std::string> sizes;
  for (const auto& [name, size] : rule.sizes) {
    sizes.push_back(fmt::format("{}: {}", QuotedInRule(name), size));
  }
  if (!sizes.empty()) text += fmt::format(", sizes={{{}}}", Abridged(sizes, kMaxRank));
  if (rule.pad) text += ", pad=True";
  if (rule.scale != 1) text += fmt::format(", scale={}", rule.scale);
  if (rule.offset != 0) text += fmt::format(", offset={}", rule.offset);
  if (rule.dtype) text += fmt::format(", dtype=\"{}\"", NameOf(*rule.dtype));
  return text + ")";
}

DType RuleDTypeNamed(std::string_view name) {
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  try {
    return FloatingDTypeNamed(name);  // It knows the short names.
  } catch (const Error&) {
    Fail(ErrorCode::kInvalid, "{} is not a dtype, such as float32 or bf16", QuotedInRule(name));
  }
}

}  // namespace shardkeep
