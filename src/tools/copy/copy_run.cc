#include "tools/copy/copy_run.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "load/load.h"
#include "open/locate.h"
#include "run/step_choice.h"
#include "tools/convert/copy.h"
#include "tools/copy/checkpoint_copy.h"

namespace shardkeep {
namespace {

// Returns the time of its commit, and whether it had to be copied.
std::pair<int64_t, bool> CopyOneCheckpoint(const Location& source, const Location& destination,
                                           const CopyBase& base, const Progress& on_progress,
                                           CopiedBytes& bytes) {
  std::pair<int64_t, bool> result;
  ReadCheckpoint(source, {.needs_index_files = true}, [&](Checkpoint opened, ReadAttempt& attempt) {
    attempt.Require(opened.version);
    result.first = opened.committed_ns;
    result.second =
        CopyCheckpoint(std::move(opened), destination, base, attempt, on_progress, bytes);
  });
  return result;
}

void CopyRunMetadata(const RunDirectory& from, const RunDirectory& to) {
  const std::string metadata = from.ReadMetadata();
  const std::string there = to.ReadMetadata();
  if (there.empty() && !metadata.empty()) to.WriteMetadataFile(metadata);
  if (there.empty() || metadata.empty() || there == metadata) return;
  Log(LogLevel::kWarning, fmt::format("{} keeps its own metadata, which differs from that of {}",
                                      to.location().Shown(), from.location().Shown()));
}

// The steps have brought their notes along. `before` are those that the destination had.
void CopyRunNotes(RunDirectory& from, RunDirectory& to, std::optional<RunNotes> before) {
  std::optional<RunNotes> wanted = from.Notes();
  if (!wanted) return;
  if (before && !before->rules.metric.empty() && !before->rules.RanksLike(wanted->rules)) {
    Log(LogLevel::kWarning,
        fmt::format("{} keeps its own rules, since it ranks by {} and {} does not",
                    to.location().Shown(), before->rules.RankingText(), from.location().Shown()));
    // Of two sets of notes, that with more saves counts.
    before->cost.saves = std::max(before->cost.saves, wanted->cost.saves);
    wanted = before;
  } else if (to.Latest() > from.Latest()) {
    return;  // It has gone further than the source.
  }
  const std::optional<RunNotes> now = to.Notes();
  if (!now || EncodeRunNotes(*now) != EncodeRunNotes(*wanted))
    WriteRunNotes(to.notes_folder(), *wanted);
}

// Notes the outcome of one step in `report`. Returns the error of one that must not stop the rest.
std::optional<Error> CopyOneStep(const RunDirectory& from, RunDirectory& to, int64_t step,
                                 const CopyRunOptions& options, CopyReport& report) {
  const Location source = from.Where(step);
  const std::vector<int64_t> there = to.Numbers();
  CopyBase base;
  if (const auto next = std::ranges::lower_bound(there, step); next != there.begin()) {
    base = {to.Where(next[-1]), std::ranges::binary_search(report.copied, next[-1])};
  }
  try {
    const auto [committed_ns, was_copied] =
        CopyOneCheckpoint(source, to.Where(step), base, options.on_progress, report.bytes);
    to.NoteCommitted(step);
    (was_copied ? report.copied : report.present).push_back(step);
    AddedMetrics added;
    added.Refresh(from.notes_folder(), step);
    added.CopyTo(to.notes_folder(), step, committed_ns);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound && !IsStillCommitted(source)) {
      report.deleted.push_back(step);
    } else if (error.code() == ErrorCode::kCorrupt || error.code() == ErrorCode::kExists) {
      return error;
    } else {
      throw;
    }
  }
  return std::nullopt;
}

void CopySteps(RunDirectory& from, const CopyRunOptions& options, CopyReport& report) {
  const std::vector<std::string> choices =
      options.steps.empty() ? std::vector<std::string>{"all"} : options.steps;
  std::vector<int64_t> steps = ChooseSteps(from, choices);
  RunDirectory to(report.destination, {});
  to.CheckIsNoCheckpoint();
  to.Refresh();
  if (!to.Latest()) to = {report.destination, from.naming()};
  MakeDirectories(to.location());
  SyncAncestors(to.location());
  CopyRunMetadata(from, to);
  const std::optional<RunNotes> notes_before = to.Notes();

  std::vector<Error> failures;
  for (int pass = 1; !steps.empty(); ++pass) {
    const size_t deleted_before = report.deleted.size();
    for (const int64_t step : steps) {
      if (auto failure = CopyOneStep(from, to, step, options, report)) failures.push_back(*failure);
    }
    // A trainer has moved on, so "latest" and "best" are other steps by now.
    if (report.deleted.size() == deleted_before || pass == kMaxReadAttempts) break;
    const int64_t last = steps.back();
    steps = ChooseSteps(from, choices);
    std::erase_if(steps, [&](int64_t step) { return step <= last; });
  }
  // Last, so that an evaluator of the copy does not take it for finished too soon.
  CopyRunNotes(from, to, notes_before);
  if (!failures.empty()) {
    throw Explained(failures[0],
                    fmt::format("{} could not be copied, and {} in {}. ",
                                Counted(failures.size(), "step", "steps"),
                                Counted(report.copied.size() + report.present.size(), "is", "are"),
                                to.location().Shown()));
  }
  if (report.copied.empty() && report.present.empty()) {
    Fail(ErrorCode::kNotFound, "each chosen step of {} was deleted before it had been copied",
         from.location().Shown());
  }
}

}  // namespace

CopyReport CopyRun(const Location& source, const Location& destination,
                   const CopyRunOptions& options) {
  std::optional<RunDirectory> run = RunAt(source);
  const Place place = run ? Place{run->location(), PlaceKind::kRun} : Locate(source);
  CheckApart(place.location, destination);
  CopyReport report{place.location, destination, run.has_value()};
  if (run) {
    CopySteps(*run, options, report);
    return report;
  }
  if (!options.steps.empty() && options.steps != std::vector<std::string>{"all"}) {
    StepsAt(source, options.steps);  // It says that one checkpoint has no steps.
  }
  if (place.kind == PlaceKind::kModel) {
    Fail(ErrorCode::kInvalid, "{} is a safetensors model. Copy it with `shardkeep convert`",
         place.location.Shown());
  }
  const bool was_copied =
      CopyOneCheckpoint(place.location, destination, {}, options.on_progress, report.bytes).second;
  (was_copied ? report.copied : report.present).push_back(0);
  return report;
}

}  // namespace shardkeep
