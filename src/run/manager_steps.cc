// The half of Manager that resumes from steps, looks at them and deletes them.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "open/open.h"
#include "run/manager.h"

namespace shardkeep {
namespace {

// In a private folder, a step that is whole but has not been gathered looks like a damaged one.
TryLoad NoFallback(const TryLoad& try_load) {
  return [&try_load](const Location& step) {
    std::optional<std::string> fault = try_load(step);
    if (!fault) return fault;
    Fail(ErrorCode::kCorrupt,
         "cannot resume from {}. With shared=False each process has saved only a part of it, so "
         "first copy the union of the parts into every folder. {}",
         step.Shown(), *fault);
  };
}

}  // namespace

std::vector<LocalStep> Manager::SurveyLocalSteps(Group& group) {
  return tier_->Survey(group, [&] {
    run_->Refresh();
    std::map<int64_t, Location> steps;
    for (const int64_t step : run_->Numbers()) steps[step] = run_->Where(step);
    return steps;
  });
}

std::vector<int64_t> Manager::LocalSteps() {
  Group group = NextGroup();
  std::vector<int64_t> numbers;
  if (!tier_) return numbers;
  const std::vector<LocalStep> steps = SurveyLocalSteps(group);
  const std::string answer =
      group.RunRound("listing the local steps", NoMessage, [&](const auto& /*nothing*/) {
        ByteWriter out;
        for (const LocalStep& step : steps) out.SignedVarint(step.number);
        return out.Take();
      });
  for (ByteReader in(answer); in.remaining() > 0;) numbers.push_back(in.SignedVarint());
  return numbers;
}

std::optional<Location> Manager::local_folder() const {
  return tier_ ? std::optional(tier_->location()) : std::nullopt;
}

// The durable schedule goes on from the durable step, and so makes up for a save that was lost.
void Manager::NoteResumedInTiers(Group& group, std::optional<int64_t> step,
                                 const std::optional<LocalStep>& local, bool has_gone_back) {
  const bool is_only_local = local && local->durable_name.empty();
  local_latest_ = is_only_local ? step : std::nullopt;
  const auto durable = [&](const auto& /*nothing*/) {
    return std::to_string(run_->Latest().value_or(-1));
  };
  SetLatest(is_only_local ? std::stoll(group.RunRound("resuming", NoMessage, durable))
                          : step.value_or(-1));
  if (is_only_local) last_seen_ = latest_.value_or(0);
  tier_->NoteResumed(group, local, latest_, has_gone_back);
  // Or jobs that are each shorter than the period would never save durably.
  if (is_only_local && group.rank() == 0) trigger_->Backdate(tier_->SecondsWithoutDurable());
}

std::optional<int64_t> Manager::Resume(const TryLoad& try_load, std::optional<Group> readers,
                                       ResumeWishes wishes) {
  Group group = NextGroup();
  const CostMeter::Pause pause(cost_);
  const bool may_move = !options_.read_only && !closed_;
  const bool is_private = !options_.shared && group.size() > 1;
  if (is_private && (wishes.step || wishes.find_non_finite)) {
    Fail(ErrorCode::kInvalid, "with shared=False, go back with `rewind` and then resume as usual");
  }
  Group& loaders = readers ? *readers : group;
  wishes.ranking = options_.retention;
  std::optional<LocalStep> local;  // The last that was tried.
  if (tier_) {
    wishes.local_steps = SurveyLocalSteps(group);
    wishes.open_local = [&](const LocalStep& step) { return tier_->Open(local.emplace(step)); };
  }
  std::optional<int64_t> step =
      ResumeNewest(*run_, loaders, may_move, is_private ? NoFallback(try_load) : try_load, wishes);
  has_resumed_ = true;
  if (local && local->number != step) local.reset();
  if (tier_) {
    NoteResumedInTiers(group, step, local, wishes.step || wishes.find_non_finite);
  } else {
    SetLatest(step.value_or(-1));
    if (may_move && wishes.step && group.rank() == 0) ForgetHistory(run_->notes_folder());
  }
  if (may_move && group.rank() == 0) housekeeper_->NoteResumed();
  if (step) {
    // Only a step that was read from the durable storage is known to be intact there.
    if (!local)
      *base_ = {.location = run_->Where(*step), .trusted = true, .can_link = base_->can_link};
  } else if (options_.start_from) {
    last_seen_ = local_last_seen_ = step =
        LoadStartingPoint(*options_.start_from, loaders, try_load, wishes.find_non_finite);
    Log(LogLevel::kInfo, fmt::format("{} has no step, and starts from {}", run_->location().Shown(),
                                     options_.start_from->Shown()));
  }
  return step;
}

Location Manager::Where(int64_t step) {
  RenewAfterFork();
  if (pending_) pending_->WaitUntilDone();
  return run_->Where(step);
}

std::vector<int64_t> Manager::Steps() {
  LeaveParentsState();
  WaitForOwnSave();
  run_->Refresh();
  return run_->Numbers();
}

Location Manager::Find(const StepChoice& step) {
  LeaveParentsState();
  WaitForOwnSave();
  return run_->Where(ChooseStep(*run_, step, options_.retention));
}

std::optional<int64_t> Manager::Best() {
  Steps();
  return run_->Best(run_->Ranking(options_.retention));
}

bool Manager::HasFinished() {
  const std::vector<int64_t> steps = Steps();
  const std::optional<RunNotes> notes = run_->Notes();
  return notes && !steps.empty() && notes->HasFinished(steps.back());
}

RunCost Manager::Cost() {
  if (!options_.read_only) return cost_.total();
  Steps();
  return run_->Notes().value_or(RunNotes()).cost;
}

void Manager::AddMetrics(const StepChoice& step, const std::string& json) {
  const Location location = Find(step);
  shardkeep::AddMetrics(run_->notes_folder(), ParseStepName(BaseName(location.path)).value().number,
                        OpenCheckpoint(location, {.skip_long_listing = true}).committed_ns, json);
}

std::vector<int64_t> Manager::WaitForSteps(int64_t after, double timeout_s) {
  const double period_s = StepPollSeconds(*run_->location().store);
  Clock& clock = run_->location().store->clock();
  for (const Stopwatch waited(clock);;) {
    std::vector<int64_t> steps = Steps();
    std::erase_if(steps, [&](int64_t step) { return step <= after; });
    if (!steps.empty() || !(waited.Seconds() < timeout_s)) return steps;
    clock.Sleep(std::min(period_s, timeout_s - waited.Seconds()));
  }
}

// A manager with no local tier only takes the name of the history away.
void Manager::ForgetLocalSteps(Group& group) {
  local_latest_.reset();
  if (tier_) return tier_->Clear(group);
  group.RunRound("forgetting the local steps", NoMessage, [&](const auto& /*nothing*/) {
    ForgetHistory(run_->notes_folder());
    return NoMessage();
  });
}

void Manager::DeleteLocalSteps() {
  PrepareToWrite("delete from");
  Group group = NextGroup();
  ForgetLocalSteps(group);
}

void Manager::DeleteSteps(int64_t named_step, bool forgets_local,
                          const std::function<bool(int64_t)>& goes) {
  PrepareToWrite("delete from");
  Group group = NextGroup();
  // First, so that no crash leaves a local step that would undo the deletion. Without the named
  // step, nothing is to change.
  if (forgets_local || named_step == latest_) {
    group.RunRound("deleting steps", NoMessage, [&](const auto& /*nothing*/) {
      ChooseStep(*run_, {StepChoice::Kind::kNumber, named_step});
      return NoMessage();
    });
    ForgetLocalSteps(group);
  }
  housekeeper_->Delete(group, [&] {
    ChooseStep(*run_, {StepChoice::Kind::kNumber, named_step});
    std::vector<int64_t> steps = run_->Numbers();
    std::erase_if(steps, std::not_fn(goes));
    return steps;
  });
  SetLatest(std::stoll(group.RunRound("deleting steps", NoMessage, [&](const auto& /*nothing*/) {
    return std::to_string(run_->Latest().value_or(-1));
  })));
}

void Manager::Delete(int64_t step) {
  DeleteSteps(step, /*forgets_local=*/false, [&](int64_t other) { return other == step; });
}

void Manager::Rewind(int64_t step) {
  DeleteSteps(step, /*forgets_local=*/true, [&](int64_t other) { return other > step; });
}

}  // namespace shardkeep
