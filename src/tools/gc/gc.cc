#include "tools/gc/gc.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "run/holds.h"
#include "run/housekeeper.h"
#include "run/removal.h"
#include "run/step_choice.h"
#include "tools/verify/verify.h"

namespace shardkeep {
namespace {

// A misspelt metric would rank every step alike, and so delete the best ones.
void CheckMetricIsKnown(RunDirectory& run, const Retention& retention) {
  if (!retention.best || BestStep(run.Facts(retention, /*bears_failures=*/true), retention)) return;
  Fail(ErrorCode::kInvalid, "no step of {} has a number for the metric \"{}\"",
       run.location().Shown(), Printable(retention.metric));
}

void CheckNewestIsWhole(const RunDirectory& run, const Progress& on_progress) {
  const Location newest = run.Where(run.Numbers().back());
  const bool intact = Verify(newest, {.on_progress = on_progress}).intact();
  // Reading it takes long, and after a rewind one of the expired steps would be the newest.
  if (!newest.store->Stat(newest.path)) {
    Fail(ErrorCode::kNotFound,
         "the newest step, {}, was removed while it was being checked, so nothing has been "
         "deleted. Try again.",
         newest.Shown());
  }
  if (intact) return;
  Fail(ErrorCode::kCorrupt,
       "the newest step, {}, is damaged, so the older ones may be all there is, and nothing has "
       "been deleted. Run `shardkeep verify {}`.",
       newest.Shown(), run.location().Shown());
}

std::vector<int64_t> Unwanted(RunDirectory& run, Retention rules,
                              const std::vector<std::string>& choices) {
  if (choices.empty()) return run.Expired(rules);
  std::vector<int64_t> chosen = ChooseSteps(run, choices);
  if (rules.keeps_all()) rules.newest = 1;
  const std::vector<int64_t> expired = run.Expired(rules);
  std::erase_if(chosen, [&](int64_t step) { return !std::ranges::binary_search(expired, step); });
  return chosen;
}

}  // namespace

GcReport CollectGarbage(const Location& directory, const GcOptions& options) {
  RunDirectory run(directory, options.naming);
  if (!directory.store->Stat(directory.path)) {
    Fail(ErrorCode::kNotFound, "there is no folder {}", directory.Shown());
  }
  run.CheckIsNoCheckpoint();
  run.Refresh();
  const Retention rules =
      options.retention.best ? run.Ranking(options.retention) : options.retention;
  rules.Check();

  GcReport report{.deleted = Unwanted(run, rules, options.steps)};
  std::optional<DeletionNotice> notice;
  if (!report.deleted.empty()) {
    CheckMetricIsKnown(run, rules);
    CheckNewestIsWhole(run, options.on_progress);
    notice.emplace(run.notes_folder(), /*only_looks=*/options.dry_run);
    // An evaluator may have added a score meanwhile.
    const std::vector<int64_t> still = rules.best ? run.Expired(rules) : report.deleted;
    std::erase_if(report.deleted, [&](int64_t step) {
      if (notice->IsHeld(step)) report.held.push_back(step);
      return notice->IsHeld(step) || !std::ranges::binary_search(still, step);
    });
    const std::optional<RunNotes> notes = run.Notes();
    if (notes && !notes->rules.keeps_all() && options.steps.empty()) {
      RuleChangeWarning().Check(run, rules, {{notes->rules, INT64_MAX}}, report.deleted);
    }
  }
  std::ranges::set_difference(run.Numbers(), report.deleted, std::back_inserter(report.kept));
  const auto succeeds = [&](const std::string& what, const std::function<void()>& remove) {
    try {
      remove();
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled) throw;
      report.failures.push_back(fmt::format("could not remove {}: {}", what, error.what()));
      return false;
    }
  };
  succeeds("a leftover", [&] {
    report.leftovers =
        RemoveLeftovers(directory, {.dry_run = options.dry_run, .looks_in_every_step = true});
  });
  if (options.dry_run) return report;
  for (const int64_t step : std::exchange(report.deleted, {})) {
    const bool went = succeeds(fmt::format("step {}", step), [&] { DeleteStep(run.Where(step)); });
    (went ? report.deleted : report.stuck).push_back(step);
  }
  return report;
}

}  // namespace shardkeep
