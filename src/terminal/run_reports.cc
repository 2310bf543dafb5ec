#include "terminal/run_reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

namespace shardkeep {
namespace {

constexpr size_t kMostStepsListed = 40;

Table::Cell MarksOf(const StepSummary& summary, const RunSummary& run) {
  const Step& step = summary.step;
  if (step.state != StepState::kCommitted) return {std::string(NameOf(step.state)), Tone::kWarning};
  std::vector<std::string> marks;
  if (step.name == run.best) marks.emplace_back("best");
  if (step.name == run.latest) marks.emplace_back("latest");
  if (summary.has_problems) marks.emplace_back("has faults");
  return {Abridged(marks, marks.size()), summary.has_problems ? Tone::kWarning : Tone::kGood};
}

std::string StepsTable(const RunSummary& run, const Theme& theme) {
  const bool has_names = std::ranges::any_of(run.steps, [](const StepSummary& summary) {
    return summary.step.name != std::to_string(summary.step.number);
  });
  Table table("rllrll");
  table.AddHeading({"step", has_names ? "name" : "", "saved", "size", "", "metrics"});
  for (const StepSummary& summary : run.steps) {
    const std::string metrics = StrictJson(summary.metrics);
    table.Add({{std::to_string(summary.step.number)},
               {has_names ? Printable(summary.step.name) : ""},
               {TimeText(summary.time_ns)},
               {HumanBytes(summary.stored_bytes)},
               MarksOf(summary, run),
               {metrics == "null" || metrics == "{}" ? "" : Printable(metrics)}});
  }
  return run.steps.empty() ? "" : table.Text(theme, "  ");
}

Table::Cell DifferenceCell(const LeafDifference& difference) {
  const auto& [change, a, b, values] = difference;
  switch (change) {
    case Change::kOnlyInA:
      return {"only in a: " + Describe(*a), Tone::kBad};
    case Change::kOnlyInB:
      return {"only in b: " + Describe(*b), Tone::kGood};
    case Change::kLost:
      return {a->lost.empty() ? "lost in b" : (b->lost.empty() ? "lost in a" : "lost in both"),
              Tone::kBad};
    case Change::kType:
      return {fmt::format("{} in a, {} in b", Describe(*a), Describe(*b)), Tone::kWarning};
    case Change::kValue:
      break;
  }
  return {values ? Describe(*a) : Describe(*a) + " that differs"};
}

std::string DifferencesText(const Differences& differences, const Theme& theme) {
  const std::string equal = Counted(differences.equal_leaves, "leaf is", "leaves are");
  if (differences.leaves.empty()) return fmt::format("No difference: {} equal.\n", equal);
  Table table("lrrrl");
  table.AddHeading({"leaf", "largest", "relative", "differing"});
  for (const LeafDifference& each : differences.leaves) {
    std::vector<Table::Cell> row = {{Shown(each.path())}, {}, {}, {}, DifferenceCell(each)};
    if (const std::optional<ValueDifference>& values = each.values) {
      row[1].text = fmt::format("{:.4g}", values->largest);
      row[2].text = fmt::format("{:.4g}", values->relative);
      row[3].text = fmt::format("{} of {}", values->count, Volume(each.a->array.zarr.shape));
    }
    table.Add(std::move(row));
  }
  return fmt::format("\n{}\n{}, and {} equal.\n", table.Text(theme),
                     Counted(differences.leaves.size(), "leaf differs", "leaves differ"), equal);
}

std::string SideText(const Comparison& comparison, size_t side, const Theme& theme) {
  const std::string& choice = comparison.sides[side].choice;
  const Location& location = comparison.has_all_steps() ? comparison.sides[side].path
                                                        : comparison.pairs[0].locations[side];
  const bool has_note = choice == "newest" || choice == "best";
  return fmt::format("{}: {}{}\n", "ab"[side], theme.Paint(Tone::kStrong, location.Shown()),
                     has_note ? fmt::format(", the {} step of its run", choice) : "");
}

}  // namespace

std::string StepListText(const std::vector<int64_t>& steps) {
  std::vector<std::string> numbers;
  numbers.reserve(steps.size());
  for (const int64_t step : steps) numbers.push_back(std::to_string(step));
  return fmt::format("{}{}{}", Counted(steps.size(), "step", "steps"), steps.empty() ? "" : ": ",
                     Abridged(numbers, kMostStepsListed));
}

std::string CostText(const RunCost& cost) {
  return fmt::format("{} paused the run for {}, {:.2f}% of its {}",
                     Counted(cost.saves, "save", "saves"), HumanDuration(cost.paused_s),
                     100 * cost.share(), HumanDuration(cost.elapsed_s));
}

std::string RunSummaryText(const RunSummary& run, const Theme& theme) {
  uint64_t committed = 0;
  uint64_t unshared_bytes = 0;
  for (const StepSummary& summary : run.steps) {
    committed += summary.step.state == StepState::kCommitted ? 1 : 0;
    unshared_bytes += summary.stored_bytes;
  }
  std::string text = fmt::format(
      "{}\na {}run of {}, {} stored{}\n{}", theme.Paint(Tone::kStrong, run.location.Shown()),
      run.has_finished ? "finished " : "", Counted(committed, "step", "steps"),
      HumanBytes(run.stored_bytes),
      unshared_bytes > run.stored_bytes
          ? fmt::format(" ({} without sharing)", HumanBytes(unshared_bytes))
          : "",
      StepsTable(run, theme));
  if (run.notes) {
    const Retention& rules = run.notes->rules;
    if (!rules.keeps_all()) text += fmt::format("rules: {}\n", rules.Text());
    if (!rules.best && !rules.metric.empty()) {
      text += fmt::format("ranked by: {}\n", rules.RankingText());
    }
    if (run.notes->cost.saves > 0) text += fmt::format("cost: {}\n", CostText(run.notes->cost));
  }
  for (const std::string& entry : run.passed_over) {
    text += fmt::format("{} {}\n", theme.Paint(Tone::kWarning, "passed over:"), entry);
  }
  return text;
}

std::string ComparisonText(const Comparison& comparison, const Theme& theme) {
  std::string text = SideText(comparison, 0, theme) + SideText(comparison, 1, theme);
  if (!comparison.select.empty()) {
    text += fmt::format("selected: {}\n",
                        Printable(Abridged(comparison.select, comparison.select.size())));
  }
  for (const ComparedPair& pair : comparison.pairs) {
    if (pair.step) text += fmt::format("step {}: ", *pair.step);
    text += DifferencesText(pair.differences, theme);
  }
  for (size_t side = 0; side < comparison.sides.size(); ++side) {
    const std::vector<int64_t>& steps = comparison.sides[side].only_here;
    if (!steps.empty()) text += fmt::format("Only {} has {}\n", "ab"[side], StepListText(steps));
  }
  if (comparison.sides[0].choice == "newest" && comparison.sides[1].choice == "newest") {
    text += "Only the newest steps were compared. Choose the step \"all\" to compare every one.\n";
  }
  return text;
}

std::string CopyText(const CopyReport& report) {
  std::string text =
      fmt::format("from {}\nto {}\n", report.source.Shown(), report.destination.Shown());
  if (!report.copied.empty()) {
    text += fmt::format("copied and checked {}\n{} sent",
                        report.is_run ? StepListText(report.copied) : "it",
                        HumanBytes(report.bytes.sent));
    if (report.bytes.shared > 0)
      text += fmt::format(", and {} shared between steps", HumanBytes(report.bytes.shared));
    text += '\n';
  }
  if (!report.present.empty()) {
    text += report.is_run ? fmt::format("it already had {}\n", StepListText(report.present))
                          : "it was there already\n";
  }
  if (!report.deleted.empty())
    text += fmt::format("the source has meanwhile deleted {}\n", StepListText(report.deleted));
  return text;
}

}  // namespace shardkeep
