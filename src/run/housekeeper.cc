#include "run/housekeeper.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/commit.h"
#include "run/holds.h"
#include "run/removal.h"

namespace shardkeep {
namespace {

// How often a run is swept for what dead writers left. Once is not enough, since a writer on
// another host is known to be dead only after it has been silent for long.
constexpr double kSweepPeriodSeconds = 600;
// Only a bound on the notes of a run whose rules change at every restart.
constexpr size_t kMostEarlierRules = 16;
constexpr size_t kMostStepsNamed = 10;

}  // namespace

void RunExtension::Prepare(RunDirectory& run, const std::string& metadata) const {
  MakeDirectories(run.location());
  if (!metadata.empty()) run.WriteMetadata(metadata);
}

void RunExtension::Remove(const Location& step) const { DeleteStep(step); }

void RuleChangeWarning::Check(RunDirectory& run, const Retention& rules,
                              const std::vector<EarlierRules>& earlier,
                              const std::vector<int64_t>& doomed) {
  for (const EarlierRules& before : earlier) {
    if (doomed.empty() || before.rules == rules) continue;
    const std::vector<int64_t> expired = run.Expired(before.rules);
    std::vector<std::string> steps;
    for (const int64_t step : doomed) {
      if (std::ranges::binary_search(expired, step) || named_.contains(step) ||
          (step > before.through_step && std::exchange(has_named_later_, true))) {
        continue;
      }
      named_.insert(step);
      steps.push_back(std::to_string(step));
    }
    if (steps.empty()) continue;
    Log(LogLevel::kWarning,
        fmt::format(
            "the rules \"{}\" delete {} {} of {}, which its earlier rules, \"{}\", would have kept",
            rules.Text(), steps.size() == 1 ? "step" : "the steps",
            Abridged(steps, kMostStepsNamed), run.location().Shown(), before.rules.Text()));
  }
}

Housekeeper::Housekeeper(std::shared_ptr<RunDirectory> run, ManagerOptions options)
    : run_(std::move(run)),
      options_(std::move(options)),
      since_sweep_(run_->location().store->clock()) {}

void Housekeeper::Open() {
  // First, since the leftovers may have filled the disk.
  SweepLeftovers();
  run_->Refresh();
  ReadNotes();
  options_.retention.Check();
  options_.extension->Prepare(*run_, options_.metadata);
  const Retention& rules = options_.retention;
  if (notes_.rules.metric.empty() || rules.RanksLike(notes_.rules)) return;
  Log(LogLevel::kWarning,
      fmt::format("{} now ranks its steps by {}, and no longer by {}", run_->location().Shown(),
                  rules.RankingText(), notes_.rules.RankingText()));
}

// Afterwards `notes_.rules` are the run's own, which are among the earlier ones if ours differ.
void Housekeeper::ReadNotes() {
  has_read_notes_ = true;
  if (!options_.takes_notes) return;
  const std::optional<RunNotes> stored = run_->Notes();
  notes_ = stored.value_or(RunNotes());
  const Retention& rules = options_.retention = options_.retention.RankedAs(notes_.rules);
  const std::vector<int64_t> steps = run_->Numbers();
  std::vector<EarlierRules>& earlier = notes_.earlier;
  // If nothing has been saved since the last entry, only the ranking can have changed.
  if (stored && !steps.empty() &&
      (earlier.empty() || earlier.back().through_step != steps.back())) {
    earlier.push_back({notes_.rules, steps.back()});
  }
  std::erase_if(earlier, [&](const EarlierRules& each) {
    return steps.empty() || each.through_step < steps.front() || each.rules == rules;
  });
  if (earlier.size() > kMostEarlierRules) earlier.erase(earlier.begin());
}

void Housekeeper::TryToWriteNotes() {
  try {
    WriteRunNotes(run_->notes_folder(), notes_);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    Log(LogLevel::kWarning,
        fmt::format("could not update the run's notes, which harms no step: {}", error.what()));
  }
}

std::string Housekeeper::NotesForStep(const RunCost& cost) {
  if (!options_.takes_notes) return "";
  if (!has_read_notes_) ReadNotes();
  notes_.rules = options_.retention;
  notes_.cost = cost;
  notes_.finished_at.reset();
  return EncodeRunNotes(notes_);
}

// The other rules become the run's only with a save, since this manager may only have looked.
void Housekeeper::NoteRanking() {
  const Retention& rules = options_.retention;
  if (rules.metric.empty() || rules.RanksLike(notes_.rules) || !run_->Latest()) return;
  notes_.rules.metric = rules.metric;
  notes_.rules.higher_is_better = rules.higher_is_better;
  TryToWriteNotes();
}

void Housekeeper::NoteFinished(int64_t step, const RunCost& cost) {
  NotesForStep(cost);
  notes_.finished_at = step;
  WriteRunNotes(run_->notes_folder(), notes_);
}

void Housekeeper::NoteResumed() {
  NoteGoneBack();
  if (notes_.earlier.empty()) return;
  // Now and not only at the first save, while there is time to stop the job.
  TryCleanUp(run_->location(), [&] {
    rule_change_.Check(*run_, options_.retention, notes_.earlier,
                       run_->Expired(options_.retention));
  });
}

void Housekeeper::ForgetLocalSteps() {
  if (!has_forgotten_local_steps_) ForgetHistory(run_->notes_folder());
  has_forgotten_local_steps_ = true;
}

// The run's latest step may now be before the one at which it finished.
void Housekeeper::NoteGoneBack() {
  if (!notes_.finished_at || notes_.finished_at <= run_->Latest()) return;
  notes_.finished_at.reset();
  TryToWriteNotes();
}

void Housekeeper::AfterCommit(Group& group, int64_t step, const std::vector<int64_t>& unwanted) {
  run_->NoteCommitted(step);
  remover_.Forget(std::string(BaseName(run_->Where(step).path)));
  TryCleanUp(run_->location(), [&] {
    DeleteInRound(group, "removing old steps", [&] {
      std::vector<std::string> names = DeleteOld(unwanted);
      if (since_sweep_.Seconds() > kSweepPeriodSeconds) SweepLeftovers();
      return names;
    });
  });
}

void Housekeeper::Delete(Group& group, const std::function<std::vector<int64_t>()>& choose) {
  DeleteInRound(group, "deleting steps", [&] {
    const std::vector<int64_t> steps = choose();
    std::vector<std::string> names;
    for (size_t i = steps.size(); i-- > 0;) names.push_back(DeleteOne(steps[i]));
    NoteGoneBack();
    return names;
  });
}

// A round in which process 0 deletes steps, and returns their names. Each process with a private
// folder then deletes its own part of them, and of those that were stuck before.
void Housekeeper::DeleteInRound(Group& group, const std::string& phase,
                                const std::function<std::vector<std::string>()>& delete_steps) {
  const std::string answer = group.RunRound(
      phase, [] { return std::string(); },
      [&](const auto& /*nothing*/) {
        ByteWriter out;
        for (const std::string& name : delete_steps()) out.String(name);
        return out.Take();
      });
  if (options_.shared || group.rank() == 0) return;
  std::vector<std::string> names = remover_.Stuck();
  for (ByteReader in(answer); in.remaining() > 0;) names.emplace_back(in.String());
  remover_.Remove(names, [&](const std::string& name) { DeleteStep(run_->location() / name); });
}

// Returns the names of the steps that went.
std::vector<std::string> Housekeeper::DeleteOld(std::vector<int64_t> unwanted) {
  const Retention& rules = options_.retention;
  bool any_expired = false;
  TryCleanUp(run_->location(), [&] { any_expired = !run_->Expired(rules).empty(); });
  if (!any_expired && unwanted.empty()) return remover_.Remove({}, nullptr);

  // An evaluator adds its score before it lets go, so the scores are read after the holds.
  const DeletionNotice notice(run_->notes_folder());
  if (any_expired) {
    TryCleanUp(run_->location(), [&] {
      run_->ForgetRemoved();
      const std::vector<int64_t> expired = run_->Expired(rules);
      rule_change_.Check(*run_, rules, notes_.earlier, expired);
      WarnOfUnscored(expired, notice);
      std::ranges::copy(expired, std::back_inserter(unwanted));
    });
  }
  std::vector<std::string> names;
  std::map<std::string, int64_t> numbers;
  for (const int64_t step : unwanted) {
    if (notice.IsHeld(step)) continue;
    numbers[names.emplace_back(BaseName(run_->Where(step).path))] = step;
  }
  names = remover_.Remove(names, [&](const std::string& name) { DeleteOne(numbers[name]); });
  if (options_.takes_notes) TryCleanUp(run_->location(), [&] { run_->RemoveStaleMetrics(); });
  return names;
}

// Once. Python warns of a step that has other metrics, as it is saved.
void Housekeeper::WarnOfUnscored(const std::vector<int64_t>& expired,
                                 const DeletionNotice& notice) {
  const Retention& rules = options_.retention;
  if (!rules.best || has_warned_of_unscored_) return;
  for (const StepFacts& step : run_->Facts(rules, /*bears_failures=*/true)) {
    if (step.has_metrics || notice.IsHeld(step.number) ||
        !std::ranges::binary_search(expired, step.number))
      continue;
    has_warned_of_unscored_ = true;
    return Log(
        LogLevel::kWarning,
        fmt::format(
            "deleting step {} of {}, which has no \"{}\" and so ranks worst. If an evaluator adds "
            "that, raise `keep` to give it time.",
            step.number, run_->location().Shown(), Printable(rules.metric)));
  }
}

std::string Housekeeper::DeleteOne(int64_t step) {
  const Location location = run_->Where(step);
  options_.extension->Remove(location);
  run_->NoteDeleted(step);
  Log(LogLevel::kInfo, fmt::format("deleted step {}, {}", step, location.Shown()));
  return std::string(BaseName(location.path));
}

void Housekeeper::SweepLeftovers() {
  const Location& run = run_->location();
  since_sweep_ = Stopwatch(run.store->clock());
  TryCleanUp(run, [&] {
    for (const std::string& name : RemoveLeftovers(run)) {
      Log(LogLevel::kInfo, fmt::format("removed the leftover {}", (run / name).Shown()));
    }
  });
}

}  // namespace shardkeep
