#include "tools/gc/gc.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "run/removal.h"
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

}  // namespace

GcReport CollectGarbage(const Location& directory, const GcOptions& options) {
  options.retention.Check();
  RunDirectory run(directory, options.naming);
  if (!directory.store->Stat(directory.path)) {
    Fail(ErrorCode::kNotFound, "there is no folder {}", directory.Shown());
  }
  run.CheckIsNoCheckpoint();
  run.Refresh();

  GcReport report{.deleted = run.Expired(options.retention)};
  if (!report.deleted.empty()) {
    CheckMetricIsKnown(run, options.retention);
    CheckNewestIsWhole(run, options.on_progress);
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
