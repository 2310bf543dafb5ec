#include "tree/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "tree/regroup.h"

namespace shardkeep {
namespace {

// These bound the "did you mean" hint for a rule that matches nothing.
constexpr size_t kPrefixesShown = 8;
constexpr size_t kMaxTyposInRule = 2;
constexpr size_t kLongestPrefix = 256;  // The longest prefix that a hint looks at.
constexpr std::string_view kGlobMarks = "*?[";

bool HasPrefix(std::string_view name, std::string_view prefix) {
  return prefix.empty() ||
         (name.starts_with(prefix) && (name.size() == prefix.size() || name[prefix.size()] == '.'));
}

std::string_view AfterPrefix(std::string_view name, std::string_view prefix) {
  return name.substr(prefix.empty() ? 0 : std::min(prefix.size() + 1, name.size()));
}

bool Selects(const std::string& rule, const std::string& name) {
  if (HasPrefix(name, rule)) return true;
  return rule.find_first_of(kGlobMarks) != std::string::npos &&
         (fnmatch(rule.c_str(), name.c_str(), FNM_NOESCAPE) == 0 ||
          fnmatch((rule + ".*").c_str(), name.c_str(), FNM_NOESCAPE) == 0);
}

// A lost leaf of which nothing is known may stand for leaves that `rule` would have matched. It
// stays, so that the load fails and does not pass off the rest as all that there was.
bool MayHide(const Leaf& leaf, const std::string& name, std::string_view rule) {
  if (leaf.lost.empty() || leaf.kind != LeafKind::kArray || leaf.array.zarr != ZarrArray{}) {
    return false;
  }
  std::string scope = name;
  if (!leaf.path.empty() && leaf.path.back().text() == UnknownLeaves().path[0].text()) {
    scope = NameOf({leaf.path.begin(), leaf.path.end() - 1});
  }
  const size_t mark = rule.find_first_of(kGlobMarks);
  return HasPrefix(rule, scope) ||
         (mark != std::string_view::npos && scope.starts_with(rule.substr(0, mark)));
}

// The prefixes of `names` that `rule` may have been meant to be, or else their first keys.
std::string Hint(const std::string& rule, const std::vector<std::string>& names) {
  const auto is_related = [&](std::string_view prefix) { return prefix.ends_with("." + rule); };
  std::set<std::string> distinct;
  std::set<std::string> tops;
  for (const std::string& name : names) {
    tops.insert(Printable(name.substr(0, name.find('.'))));
    for (size_t end = 0; end < std::min(name.size(), kLongestPrefix);) {
      end = std::min(name.find('.', end + 1), name.size());
      const std::string_view prefix(name.data(), end);
      // Any very short prefix is only a slip away from any other.
      const bool may_be_slip = end > kMaxTyposInRule && end <= rule.size() + kMaxTyposInRule;
      if (may_be_slip || is_related(prefix)) distinct.emplace(prefix);
    }
  }
  const std::vector<std::string> prefixes(distinct.begin(), distinct.end());
  std::set<std::string> near;
  for (const size_t i : LikelyMeant(rule, prefixes, kMaxTyposInRule, is_related)) {
    near.insert(Printable(prefixes[i]));
  }
  return near.empty() ? fmt::format("Names start with {}.",
                                    Abridged({tops.begin(), tops.end()}, kPrefixesShown))
                      : fmt::format("Did you mean {}?",
                                    Abridged({near.begin(), near.end()}, kPrefixesShown));
}

class Chooser {
 public:
  explicit Chooser(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    names_.reserve(checkpoint.leaves.size());
    for (const Leaf& leaf : checkpoint.leaves) names_.push_back(NameOf(leaf.path));
    may_name_item_ =
        !checkpoint.sole_item.empty() && std::ranges::none_of(names_, [&](const std::string& name) {
          return HasPrefix(name, checkpoint.sole_item);
        });
  }

  std::vector<Move> Select(const std::vector<std::string>& rules) const {
    std::vector<bool> is_wanted(names_.size(), rules.empty());
    for (const std::string& given : rules) {
      if (given.empty()) Fail(ErrorCode::kInvalid, "a select rule is empty. Give it a name");
      const std::string rule = WithoutItem(given);
      bool matched = false;
      for (size_t i = 0; i < names_.size(); ++i) {
        if (!Selects(rule, names_[i]) && !MayHide(checkpoint_.leaves[i], names_[i], rule)) continue;
        is_wanted[i] = matched = true;
      }
      if (!matched) FailUnmatched("select", given, "no leaf", names_);
      CheckInterrupt();
    }
    std::vector<Move> moves;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (is_wanted[i]) moves.push_back({i, names_[i]});
    }
    return moves;
  }

  bool SelectsAny(const std::string& given) const {
    const std::string rule = WithoutItem(given);
    return std::ranges::any_of(names_, [&](const auto& name) { return Selects(rule, name); });
  }

  void Rename(const std::vector<std::pair<std::string, std::string>>& rules,
              std::vector<Move>& moves) const {
    std::vector<ptrdiff_t> longest(moves.size(), -1);
    std::set<std::string> seen;
    for (const auto& [old_prefix, new_prefix] : rules) {
      const std::string from = WithoutItem(old_prefix);
      const std::string to = from != old_prefix ? WithoutItem(new_prefix) : new_prefix;
      if (!seen.insert(from).second) {
        Fail(ErrorCode::kInvalid, "two rules rename \"{}\". Drop one", Printable(old_prefix));
      }
      bool matched = false;
      for (size_t i = 0; i < moves.size(); ++i) {
        const std::string& name = names_[moves[i].leaf];
        matched = matched || MayHide(checkpoint_.leaves[moves[i].leaf], name, from);
        if (!HasPrefix(name, from)) continue;
        matched = true;
        if (std::ssize(from) < longest[i]) continue;
        longest[i] = std::ssize(from);
        const std::string_view rest = AfterPrefix(name, from);
        moves[i].name = fmt::format("{}{}{}", to, to.empty() || name == from ? "" : ".", rest);
      }
      if (!matched) FailUnmatchedRename(old_prefix, moves);
      if (to.starts_with('.') || to.ends_with('.')) {
        Fail(ErrorCode::kInvalid, "the new prefix \"{}\" has a dot at one end. Leave that out",
             Printable(new_prefix));
      }
      CheckInterrupt();
    }
  }

 private:
  // As a target may, a rule may spell out the name of a step's only item.
  std::string WithoutItem(const std::string& rule) const {
    const std::string& item = checkpoint_.sole_item;
    return may_name_item_ && HasPrefix(rule, item) ? std::string(AfterPrefix(rule, item)) : rule;
  }

  [[noreturn]] void FailUnmatched(std::string_view kind, const std::string& rule,
                                  std::string_view what,
                                  const std::vector<std::string>& names) const {
    Fail(ErrorCode::kMismatch, "the {} rule \"{}\" matches {} of {}. {}", kind, Printable(rule),
         what, checkpoint_.location.Shown(), Hint(rule, names));
  }

  [[noreturn]] void FailUnmatchedRename(const std::string& rule,
                                        const std::vector<Move>& moves) const {
    std::vector<std::string> selected;
    selected.reserve(moves.size());
    for (const Move& move : moves) selected.push_back(names_[move.leaf]);
    FailUnmatched("rename", rule, moves.size() < names_.size() ? "no selected leaf" : "no leaf",
                  selected);
  }

  const Checkpoint& checkpoint_;
  std::vector<std::string> names_;
  bool may_name_item_ = false;
};

std::set<std::string> FirstKeys(const std::vector<Leaf>& leaves) {
  std::set<std::string> keys;
  for (const Leaf& leaf : leaves) keys.insert(leaf.path.empty() ? "" : leaf.path[0].text());
  return keys;
}

}  // namespace

void ApplySelection(const Selection& selection, Checkpoint& checkpoint) {
  if (selection.select.empty() && selection.rename.empty() && !selection.new_name) return;
  const Chooser chooser(checkpoint);
  std::vector<Move> moves = chooser.Select(selection.select);
  chooser.Rename(selection.rename, moves);
  for (Move& move : moves) {
    if (selection.new_name) move.name = selection.new_name(move.name);
  }
  const std::set<std::string> items = FirstKeys(checkpoint.leaves);
  try {
    checkpoint.leaves = Regrouped(std::move(checkpoint.leaves), moves);
  } catch (const Error& error) {
    throw Explained(error,
                    fmt::format("cannot rename the leaves of {}: ", checkpoint.location.Shown()),
                    ". Rename both, or select only one.");
  }
  checkpoint.has_items &= std::ranges::includes(items, FirstKeys(checkpoint.leaves));
}

std::vector<std::string> RulesThatMatch(std::vector<std::string> select,
                                        const Checkpoint& checkpoint) {
  const Chooser chooser(checkpoint);
  std::erase_if(select, [&](const std::string& rule) { return !chooser.SelectsAny(rule); });
  return select;
}

DType FloatingDTypeNamed(std::string_view name) {
  using ShortName = std::pair<std::string_view, DType>;
  constexpr auto kShortNames = std::to_array<ShortName>({{"bf16", DType::kBfloat16},
                                                         {"f16", DType::kFloat16},
                                                         {"fp16", DType::kFloat16},
                                                         {"half", DType::kFloat16},
                                                         {"f32", DType::kFloat32},
                                                         {"fp32", DType::kFloat32},
                                                         {"single", DType::kFloat32},
                                                         {"f64", DType::kFloat64},
                                                         {"fp64", DType::kFloat64},
                                                         {"double", DType::kFloat64},
                                                         {"f8_e4m3", DType::kFloat8E4m3fn},
                                                         {"fp8_e4m3", DType::kFloat8E4m3fn},
                                                         {"f8_e5m2", DType::kFloat8E5m2},
                                                         {"fp8_e5m2", DType::kFloat8E5m2}});
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto* known = std::ranges::find(kShortNames, lower, &ShortName::first);
  const std::optional<DType> dtype = known != kShortNames.end() ? known->second : DTypeNamed(lower);
  if (dtype && ClassOf(*dtype) == DTypeClass::kFloating) return *dtype;
  Fail(ErrorCode::kInvalid,
       "the dtype must be a floating type, such as float32, bf16, fp16 or float8_e4m3fn, "
       "not \"{}\"",
       Printable(name));
}

bool TakesFloatingCast(const Leaf& leaf) {
  return leaf.kind == LeafKind::kArray && leaf.array.form != ArrayForm::kPythonScalar &&
         ClassOf(leaf.array.zarr.dtype) == DTypeClass::kFloating;
}

}  // namespace shardkeep
