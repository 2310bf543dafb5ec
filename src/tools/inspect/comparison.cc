#include "tools/inspect/comparison.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "load/load.h"
#include "run/step_choice.h"
#include "tree/selection.h"

namespace shardkeep {
namespace {

// What a rule matches on one side only is a difference, and no mistake.
void SelectOnBothSides(const std::vector<std::string>& select, std::array<Checkpoint, 2>& opened) {
  if (select.empty()) return;
  const std::array matching = {RulesThatMatch(select, opened[0]),
                               RulesThatMatch(select, opened[1])};
  for (const std::string& rule : select) {
    const auto has_it = [&](const auto& rules) { return std::ranges::count(rules, rule) > 0; };
    // It throws, with what the rule may have been meant to be.
    if (std::ranges::none_of(matching, has_it)) ApplySelection({.select = {rule}}, opened[0]);
  }
  for (size_t side = 0; side < opened.size(); ++side) {
    matching[side].empty() ? opened[side].leaves.clear()
                           : ApplySelection({.select = matching[side]}, opened[side]);
  }
}

ComparedPair CompareTwo(const Location& a, const Location& b, const CompareOptions& options) {
  ComparedPair pair;
  const auto opened = std::make_shared<std::array<Checkpoint, 2>>();
  ReadConsistently([&](ReadAttempt& attempt) {
    attempt.Use((*opened)[0] = OpenForLoad(a));
    attempt.Use((*opened)[1] = OpenForLoad(b));
    SelectOnBothSides(options.select, *opened);
    pair.differences = Diff((*opened)[0], (*opened)[1], options.on_progress);
  });
  pair.locations = {(*opened)[0].location, (*opened)[1].location};
  if (!pair.differences.leaves.empty()) pair.opened = opened;
  return pair;
}

using RunsToCompare = std::array<std::optional<RunDirectory>, 2>;

void CheckStepsSuit(const std::vector<std::string>& steps, const RunsToCompare& runs) {
  const size_t count = std::ranges::count_if(runs, [](const auto& run) { return run.has_value(); });
  const bool wants_all = std::ranges::count(steps, "all") > 0;
  if (steps.size() <= count && (!wants_all || (count == 2 && steps.size() == 1))) return;
  Fail(ErrorCode::kInvalid,
       "{} of the two paths is a run, so those steps cannot be chosen. Give one step for whichever "
       "is a "
       "run, or, for two runs, a step for each or \"all\"",
       count == 0 ? "neither" : (count == 1 ? "only one" : "each"));
}

}  // namespace

bool Comparison::is_equal() const {
  const auto is_same = [](const ComparedPair& pair) { return pair.differences.leaves.empty(); };
  return std::ranges::all_of(pairs, is_same) &&
         (!has_all_steps() || (sides[0].only_here.empty() && sides[1].only_here.empty()));
}

Comparison ComparePaths(const Location& a, const Location& b, const CompareOptions& options) {
  RunsToCompare runs = {RunAt(a), RunAt(b)};
  CheckStepsSuit(options.steps, runs);
  Comparison result{{{{a}, {b}}}, options.select};
  std::array chosen = {a, b};
  for (size_t side = 0; side < runs.size(); ++side) {
    if (!runs[side]) continue;
    std::string& choice = result.sides[side].choice;
    choice =
        options.steps.empty() ? "latest" : options.steps[std::min(side, options.steps.size() - 1)];
    if (choice == "latest") choice = "newest";
    if (choice != "newest" && choice != "all") chosen[side] = StepAt(chosen[side], choice);
  }
  std::vector<int64_t> common;
  if (runs[0] && runs[1]) {
    for (std::optional<RunDirectory>& run : runs) run->Refresh();
    const std::array steps = {runs[0]->Numbers(), runs[1]->Numbers()};
    for (size_t side = 0; side < runs.size(); ++side) {
      std::ranges::set_difference(steps[side], steps[1 - side],
                                  std::back_inserter(result.sides[side].only_here));
    }
    std::ranges::set_intersection(steps[0], steps[1], std::back_inserter(common));
  }
  if (!result.has_all_steps()) {
    result.pairs.push_back(CompareTwo(chosen[0], chosen[1], options));
    return result;
  }
  for (const int64_t step : common) {
    result.pairs.push_back(CompareTwo(runs[0]->Where(step), runs[1]->Where(step), options));
    result.pairs.back().step = step;
  }
  return result;
}

bool HaveSameValues(const Checkpoint& checkpoint, size_t first, size_t second) {
  const uint64_t tie = checkpoint.leaves.at(first).array.tie;
  if (first == second || (tie != 0 && tie == checkpoint.leaves.at(second).array.tie)) return true;
  const auto with_only = [&](size_t leaf) {
    Checkpoint one;
    one.directory = checkpoint.directory;
    one.location = checkpoint.location;
    one.files = checkpoint.files;
    one.leaves = {checkpoint.leaves.at(leaf)};
    one.leaves[0].path = checkpoint.leaves[first].path;
    return one;
  };
  return Diff(with_only(first), with_only(second), nullptr).leaves.empty();
}

}  // namespace shardkeep
