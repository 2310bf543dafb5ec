#include "rules/apply.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "rules/derivation.h"
#include "rules/rule_uses.h"
#include "tree/paths.h"
#include "tree/regroup.h"

namespace shardkeep {
namespace {

// Keeps a message short. It counts the rest.
constexpr size_t kUnusedShown = 4;

std::string WithoutValueSuffix(std::string name) {
  constexpr std::string_view kValue = ".value";
  while (name.ends_with(kValue)) name.resize(name.size() - kValue.size());
  return name;
}

template <typename Leaves>
std::vector<const Leaf*> AddressesOf(const Leaves& leaves) {
  std::vector<const Leaf*> addresses;
  addresses.reserve(leaves.size());
  for (const Leaf& leaf : leaves) addresses.push_back(&leaf);
  return addresses;
}

// Several targets that are not joined are several rules.
std::vector<Rule> OneForEachTarget(std::span<const Rule> rules) {
  std::vector<Rule> single;
  for (const Rule& rule : rules) {
    if (rule.join) single.push_back(rule);
    for (size_t i = 0; !rule.join && i < rule.targets.size(); ++i) {
      single.emplace_back(rule).targets = {rule.targets[i]};
    }
  }
  return single;
}

class RulePlanner {
 public:
  RulePlanner(const RuleOptions& options, Checkpoint& checkpoint)
      : options_(options),
        checkpoint_(checkpoint),
        stored_(AddressesOf(checkpoint.leaves), options.backward ? "the tree" : "the checkpoint"),
        users_(checkpoint.leaves.size()) {
    for (const std::string& name : stored_.names()) stored_names_.insert(WithoutValueSuffix(name));
    if (options.wanted == nullptr) return;
    wanted_.emplace(AddressesOf(*options.wanted), options.backward ? "the template" : "the target");
    for (const std::string& name : wanted_->names()) wanted_names_.insert(WithoutValueSuffix(name));
  }

  // `rule` outlives this.
  void Add(const Rule& rule) {
    CheckInterrupt();
    const auto earlier = ends_.find(rule.sources);
    RuleUses found = FindUses(rule, {options_, stored_, wanted_ ? &*wanted_ : nullptr},
                              earlier == ends_.end() ? 0 : earlier->second);
    ends_[rule.sources] = found.end_of_first;
    for (const size_t index : found.taken) {
      const Rule* other = std::exchange(users_[index], &rule);
      // The same source to two leaves is how a tie is written.
      if (other == nullptr || (!options_.backward && other->sources == rule.sources)) continue;
      Fail(ErrorCode::kMismatch, "{}, which is {}, is used twice: by {} and by {}",
           Printable(stored_.names()[index]), Describe(stored_[index]), RuleText(*other),
           RuleText(rule));
    }
    for (MadeLeaf& made : found.made) Add(std::move(made), rule);
    std::ranges::move(found.untaken, std::back_inserter(untaken_));
    std::ranges::move(found.unmade, std::back_inserter(unmade_));
  }

  std::vector<TiedLeaf> Finish() {
    const std::vector<bool> stays = StayingLeaves();
    for (const Remainder& each : untaken_) ReportUnused(each);
    for (const Remainder& each : unmade_) ReportUnmade(each);
    if (options_.backward || wanted_) {
      // The new leaves have the targets' paths, so the others need the item's name if those have
      // it.
      if (wanted_ && NamesSoleItem(checkpoint_, *options_.wanted)) {
        PutUnder(std::exchange(checkpoint_.sole_item, ""), checkpoint_.leaves);
      }
      std::vector<Leaf> leaves;
      leaves.reserve(made_.size());
      for (MadeLeaf& made : made_) leaves.push_back(std::move(made.leaf));
      for (size_t i = 0; i < stays.size(); ++i) {
        if (stays[i]) leaves.push_back(std::move(checkpoint_.leaves[i]));
      }
      checkpoint_.leaves = std::move(leaves);
    } else {
      Nest(stays);
    }
    return std::move(tied_);
  }

 private:
  void Add(MadeLeaf made, const Rule& rule) {
    const auto [known, is_new] =
        makers_.try_emplace(WithoutValueSuffix(made.name), made_.size(), &rule);
    if (is_new) return made_.push_back(std::move(made));
    Leaf& first = made_[known->second.first].leaf;
    const Rule& other = *known->second.second;
    if (!options_.backward || other.sources != rule.sources) {
      Fail(ErrorCode::kMismatch, "{} is made twice: as {} by {}, and as {} by {}",
           Printable(made.name), Describe(first), RuleText(other), Describe(made.leaf),
           RuleText(rule));
    }
    // The one that is not scaled gives the exact bits.
    if (other.scale != 1 || other.offset != 0) std::swap(first, made.leaf);
    Tie(made.name, first, std::move(made.leaf));
  }

  void Tie(const std::string& name, const Leaf& first, Leaf second) {
    if (second.kind != LeafKind::kArray || first.array.zarr.shape != second.array.zarr.shape) {
      Fail(ErrorCode::kMismatch, "{} is made twice: as {} by {}, and as {}", Printable(name),
           Describe(first), first.array.derivation->from->rule, Describe(second));
    }
    // A template may spell the name with a ".value" that the rule lacks, or the other way round.
    tied_.push_back({NameOf(first.path), std::move(second)});
  }

  // Those that no rule takes, and in an import those that a leaf which no rule names wants as well.
  std::vector<bool> StayingLeaves() {
    std::vector<bool> stays(users_.size());
    for (size_t i = 0; i < stays.size(); ++i) {
      const std::string name = WithoutValueSuffix(stored_.names()[i]);
      const auto maker = makers_.find(name);
      stays[i] = users_[i] == nullptr ||
                 (!options_.backward && wanted_names_.contains(name) && maker == makers_.end());
      if (!options_.backward || users_[i] != nullptr || maker == makers_.end()) continue;
      const MadeLeaf& made = made_[maker->second.first];
      Tie(made.name, made.leaf, stored_[i]);
      stays[i] = false;
    }
    return stays;
  }

  void ReportUnused(const Remainder& passed) const {
    std::vector<std::string> names;
    for (const size_t index : passed.leaves) {
      const std::string& name = stored_.names()[index];
      if (users_[index] != nullptr || wanted_names_.contains(WithoutValueSuffix(name))) continue;
      names.push_back(Printable(name));
    }
    if (names.empty()) return;
    const std::string text =
        fmt::format("{}. No rule uses {}", passed.reason, Abridged(names, kUnusedShown));
    if (!options_.match.ignore_extra) {
      Fail(ErrorCode::kMismatch, "{}. Add one for the remainder, or leave it out with `select`",
           text);
    }
    Log(LogLevel::kWarning, fmt::format("{}: {}.", checkpoint_.location.Shown(), text));
  }

  void ReportUnmade(const Remainder& passed) const {
    for (const size_t index : passed.leaves) {
      const std::string name = WithoutValueSuffix(wanted_.value().names()[index]);
      if (options_.match.keep_missing || makers_.contains(name) || stored_names_.contains(name))
        continue;
      Fail(ErrorCode::kMismatch, "{}. No rule makes {}, which {} has as {}", passed.reason,
           Printable(name), wanted_.value().what(), Describe(wanted_.value()[index]));
    }
  }

  void Nest(const std::vector<bool>& stays) {
    std::vector<Leaf>& leaves = checkpoint_.leaves;
    std::vector<Move> moves;
    for (MadeLeaf& made : made_) {
      // A path that shares no key with a name, and is not flat, so that the name is cut at dots.
      made.leaf.path = {Key("<rule>"), Key("<" + made.name + ">")};
      moves.push_back({leaves.size(), made.name});
      leaves.push_back(std::move(made.leaf));
    }
    for (size_t i = 0; i < stays.size(); ++i) {
      if (!stays[i]) continue;
      const std::string& name = stored_.names()[i];
      if (const auto maker = makers_.find(WithoutValueSuffix(name)); maker != makers_.end()) {
        Fail(ErrorCode::kMismatch, "{} makes {}, which the checkpoint has already, as {}",
             RuleText(*maker->second.second), Printable(name), Describe(leaves[i]));
      }
      moves.push_back({i, name});
    }
    leaves = Regrouped(std::move(leaves), moves);
    checkpoint_.has_items = false;
  }

  const RuleOptions& options_;
  Checkpoint& checkpoint_;
  NamedLeaves stored_;
  std::optional<NamedLeaves> wanted_;
  std::vector<const Rule*> users_;                    // For each stored leaf.
  std::map<std::vector<std::string>, int64_t> ends_;  // RuleUses::end_of_first, by source.
  std::vector<MadeLeaf> made_;
  std::map<std::string, std::pair<size_t, const Rule*>> makers_;  // By name; indexes `made_`.
  std::set<std::string> stored_names_;  // Like the keys above, these are without any ".value".
  std::set<std::string> wanted_names_;
  std::vector<Remainder> untaken_;
  std::vector<Remainder> unmade_;
  std::vector<TiedLeaf> tied_;
};

}  // namespace

std::vector<TiedLeaf> ApplyRules(std::span<const Rule> rules, const RuleOptions& options,
                                 Checkpoint& checkpoint) {
  if (rules.empty()) return {};
  const std::vector<Rule> single = OneForEachTarget(rules);
  const std::string where = checkpoint.location.Shown();
  const auto is_unknown = [](const Leaf& leaf) {
    return !leaf.lost.empty() && !IsKnownArray(leaf);
  };
  const auto unknown = std::ranges::find_if(checkpoint.leaves, is_unknown);
  const std::string damage = unknown == checkpoint.leaves.end() ? "" : unknown->lost;
  try {
    RulePlanner planner(options, checkpoint);
    for (const Rule& rule : single) planner.Add(rule);
    return planner.Finish();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kMismatch) throw;
    if (damage.empty()) throw Explained(error, fmt::format("the rules do not fit {}: ", where));
    // What seems not to fit may only be what was lost.
    Fail(ErrorCode::kCorrupt,
         "cannot apply the rules to {0}: {1}\nRun `shardkeep verify {0}` to see what is still "
         "intact.",
         where, damage);
  }
}

std::string PlanEntry(const Leaf& result, const Leaf* origin) {
  const std::string text =
      fmt::format("{}: {}\n", Printable(NameOf(result.path)), Describe(result));
  if (origin == nullptr) return text + "  keeps its value\n";
  if (const Derivation* made = origin->array.derivation.get()) {
    return fmt::format("{}  from {}\n  by {}\n", text, InputsText(*made->from), made->from->rule);
  }
  return fmt::format("{}  from {}: {}\n", text, Printable(NameOf(origin->path)), Describe(*origin));
}

}  // namespace shardkeep
