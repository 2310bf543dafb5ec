#include "run/manager.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <thread>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "open/open.h"
#include "run/removal.h"

namespace shardkeep {
namespace {

std::string Nothing() { return {}; }

void CheckOptions(const ManagerOptions& options) {
  // The run may remember the metric, so only process 0 can tell whether keep_best lacks one.
  Retention rules = options.retention;
  if (options.takes_notes && rules.metric.empty()) rules.metric = "remembered";
  rules.Check();
  if (options.every_steps.value_or(1) < 1 || !(options.trigger.period_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`every` must be at least one step, or a positive length of time");
  }
  options.extension->Check();
  if (!(options.trigger.grace_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`grace` must be a positive number of seconds");
  }
  if (!(options.notice_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`notice` must be a positive length of time");
  }
  if (options.notice_s && options.trigger.signals.empty()) {
    Fail(ErrorCode::kInvalid, "`notice` is the time after a signal, but the manager catches none");
  }
}

// What the processes must agree on, or they would save different steps.
std::string Schedule(const ManagerOptions& options) {
  return fmt::format("{} {} {} {} {} {}", options.every_steps.value_or(0),
                     options.trigger.period_s.has_value(), options.trigger.signals.empty(),
                     options.shared, options.notice_s.has_value(), options.start_from.has_value());
}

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

Manager::Manager(const Location& directory, const ManagerOptions& options, Group group)
    : options_(options), group_(std::move(group)) {
  // Later calls each talk through a Group::Fork of their own. This round uses `group` itself, since
  // that is what a process aborts if it fails before it gets here.
  const std::string state = group_.RunRound(
      "opening the run",
      [&] {
        CheckOptions(options);
        run_ = std::make_shared<RunDirectory>(directory, options.naming);
        housekeeper_ = std::make_shared<Housekeeper>(run_, options);
        return Schedule(options);
      },
      [&](const std::vector<std::string>& schedules) {
        if (std::ranges::count(schedules, schedules[0]) != std::ssize(schedules)) {
          Fail(ErrorCode::kMismatch,
               "the processes differ in `every`, `on_preemption`, `notice`, `start_from` or "
               "`shared`. Give all the same.");
        }
        return OpenRun();
      });
  Adopt(state);
  if (options.read_only) return;
  trigger_group_ = group_.Fork();
  trigger_ = std::make_unique<Trigger>(trigger_group_, options.trigger);
}

// On process 0.
std::string Manager::OpenRun() {
  run_->CheckIsNoCheckpoint();
  options_.read_only ? run_->Refresh() : housekeeper_->Open();
  const RunCost cost = housekeeper_->earlier_cost();
  ByteWriter out;
  out.SignedVarint(run_->Latest().value_or(-1));
  out.Varint(cost.saves);
  out.Varint(std::bit_cast<uint64_t>(cost.paused_s));
  out.Varint(std::bit_cast<uint64_t>(cost.elapsed_s));
  out.String(run_->naming().prefix.value_or(""));
  out.Varint(run_->naming().digits.value_or(1));
  return out.Take();
}

void Manager::Adopt(const std::string& state) {
  ByteReader in(state);
  SetLatest(in.SignedVarint());
  cost_.AddEarlierJobs({static_cast<int64_t>(in.Varint()), std::bit_cast<double>(in.Varint()),
                        std::bit_cast<double>(in.Varint())});
  if (group_.rank() == 0) return;
  StepNaming naming{std::string(in.String()), static_cast<int>(in.Varint())};
  run_ = std::make_shared<RunDirectory>(run_->location(), std::move(naming));
  housekeeper_ = std::make_shared<Housekeeper>(run_, options_);
}

void Manager::SetLatest(int64_t step) {
  latest_ = committed_ = last_seen_ = step < 0 ? std::nullopt : std::optional(step);
  unsaved_.reset();
}

std::optional<BaseStep> Manager::Base() {
  SK_CHECK(!pending_);
  if (!options_.incremental) return std::nullopt;
  const std::optional<Location> newest =
      committed_ ? std::optional(run_->Where(*committed_)) : std::nullopt;
  if (!newest || !base_->location || newest->path != base_->location->path) {
    *base_ = {.location = newest, .can_link = base_->can_link};
  }
  return *base_;
}

void Manager::PrepareToWrite(std::string_view action) {
  if (options_.read_only || closed_) {
    Fail(ErrorCode::kInvalid, "cannot {} {}: this manager is {}", action, run_->location().Shown(),
         closed_ ? "closed" : "read-only");
  }
  group_.CheckIsOwn();
  RenewAfterFork();
}

// In a forked child, lets go of all that a thread of the parent may have been using.
void Manager::LeaveParentsState() {
  if (!state_origin_.forked()) return;
  state_origin_ = {};
  Leak(preparer_);
  auto run = std::make_shared<RunDirectory>(run_->location(), run_->naming());
  Leak(run_);
  run_ = std::move(run);
  run_is_unread_ = true;
  Leak(base_);
  base_ = std::make_shared<BaseStep>();
  Leak(housekeeper_);
  housekeeper_ = std::make_shared<Housekeeper>(run_, options_);
  if (!trigger_) return;
  Leak(trigger_);
  // The child catches no signal, so that its parent can end it.
  trigger_ = std::make_unique<Trigger>(Group(), TriggerOptions{options_.trigger.period_s});
}

void Manager::RenewAfterFork() {
  LeaveParentsState();
  if (run_is_unread_) run_->Refresh();
  run_is_unread_ = false;
}

// For calls that only read or close, which a save of a forked child's parent must not fail.
void Manager::WaitForOwnSave() {
  if (pending_ && !pending_->inherited()) Wait();
}

void Manager::Wait() {
  if (!pending_) return;
  try {
    const CostMeter::Pause pause(cost_);
    timer_.NoteSuccess(pending_->Wait().duration_s);
  } catch (...) {
    // Otherwise the wait was interrupted, and the save goes on.
    if (pending_->failed()) {
      pending_.reset();
      latest_ = committed_;
    }
    throw;
  }
  pending_.reset();
  committed_ = latest_;
  if (pending_is_preempted_) NotePreemptionSaved();
}

void Manager::NotePreemptionSaved() {
  preempting_ = false;
  SignalWatch::NoteSaved();
  const std::string left_out =
      unsaved_ ? fmt::format(". Step {} was not sure to fit into the notice of {} as well",
                             *unsaved_, HumanDuration(options_.notice_s.value_or(0)))
               : "";
  Log(LogLevel::kWarning,
      fmt::format("preempted by {}: saved step {} to {}{}", SignalName(preemption_signal_),
                  committed_.value(), run_->location().Shown(), left_out));
  unsaved_.reset();
}

// Each collective call forks `group_` exactly once, here, so the processes stay in step whichever
// of them throws.
Group Manager::ForkGroup() {
  RenewAfterFork();
  SkipMissedSaves();
  return group_.Fork();
}

// The processes learn of a failed save at different calls. One that throws here tells the others,
// which may have got past it and be waiting.
void Manager::WaitOrAbort(Group& group, bool is_preempted) {
  try {
    Wait();
  } catch (const Error& error) {
    if (!is_preempted) {
      group.Abort(error.what());
      throw;
    }
    Log(LogLevel::kError, fmt::format("the save before this last one failed: {}", error.what()));
  } catch (const std::exception& error) {
    group.Abort(fmt::format("it was stopped by {}", error.what()));
    throw;
  }
}

Group Manager::NextGroup() {
  Group group = ForkGroup();
  WaitOrAbort(group);
  return group;
}

// Ends the pending save as last_save.h says, and returns whether a new one is to follow.
bool Manager::MakeWayForLastSave(Group& group) {
  const auto plan = [&] {
    const bool is_running = pending_ && !pending_->done();
    return PlanLastSave(group, {options_.notice_s.value() - trigger_->SecondsSinceNotice(),
                                timer_.WholeSeconds(is_running), timer_.RestSeconds(is_running)});
  };
  const LastSavePlan first = plan();
  const std::optional<int64_t> older = latest_;
  if (first.older_is_running && first.newer_fits && !first.both_fit && pending_) {
    *cancels_pending_ = true;
    try {
      Wait();
    } catch (const Error&) {
      if (pending_) throw;  // The wait was interrupted.
      Log(LogLevel::kWarning,
          fmt::format("gave up saving step {}, so that a newer one fits into the notice", *older));
    }
  }
  WaitOrAbort(group, /*is_preempted=*/true);
  if (!first.older_is_running || first.newer_fits) return true;
  // If the older has failed, the new one is the only hope.
  return plan().newer_fits || committed_ != older;
}

void Manager::SkipMissedSaves() {
  for (uint64_t missed = trigger_ ? trigger_->TakeMissedSaves() : 0; missed > 0; --missed) {
    group_.Fork().Abort("it had passed this step by the time it learnt that a save was due");
  }
}

// The outcome does not depend on whether this process has yet seen the pending save fail.
void Manager::CheckIsAhead(int64_t step) {
  if (step < 0) Fail(ErrorCode::kInvalid, "a step's number cannot be negative, as {} is", step);
  if (step > latest_) return;
  if (pending_) pending_->WaitUntilDone();
  if (pending_ && pending_->failed() && step > committed_) return;
  Wait();
  if (ForgetRemovedLatest() && step > latest_) return;
  Fail(
      ErrorCode::kExists,
      "cannot save step {} into {}, which already has step {}. Resume from that, or go back on "
      "purpose with `rewind`.{}",
      step, run_->location().Shown(), latest_.value_or(step),
      step == latest_ ? " To save a run's last step unless it was just saved, call `finish`." : "");
}

// Whether somebody has removed the latest step, as one does in a notebook to start again. Each
// process looks for itself, which tells nothing if it has only a part of each step.
bool Manager::ForgetRemovedLatest() {
  if (!latest_ || (!options_.shared && group_.size() > 1)) return false;
  const Location step = run_->Where(*latest_);
  if (step.store->Stat(step.path)) return false;
  group_.rank() == 0 ? housekeeper_->Open() : run_->Refresh();
  Log(LogLevel::kWarning,
      fmt::format("{} has been removed by somebody else, so the run goes on from {}", step.Shown(),
                  run_->Latest() ? fmt::format("step {}", *run_->Latest()) : "nothing"));
  SetLatest(run_->Latest().value_or(-1));
  return true;
}

bool Manager::HasJustSaved(int64_t step) {
  PrepareToWrite("finish");
  if (step != latest_) return false;
  if (pending_) {
    const CostMeter::Pause pause(cost_);
    pending_->WaitUntilDone();
  }
  return pending_ ? !pending_->failed() : !ForgetRemovedLatest();
}

void Manager::Finish() {
  PrepareToWrite("finish");
  NextGroup().RunRound("finishing the run", Nothing, [&](const auto& /*nothing*/) {
    housekeeper_->NoteFinished(committed_.value(), cost_.total());
    return Nothing();
  });
  unsaved_.reset();
}

Due Manager::Check(int64_t step, bool force) {
  PrepareToWrite("save into");
  // First, so that a refused step does not use up a notice.
  CheckIsAhead(step);
  bool is_scheduled = force || preempting_;
  if (const auto every = options_.every_steps) {
    is_scheduled |= step % *every == 0 || (last_seen_ && step / *every > *last_seen_ / *every);
  }
  last_seen_ = unsaved_ = step;
  is_scheduled_save_ = !force;
  Due due = Due::kNo;
  try {
    due = trigger_->Check(is_scheduled);
  } catch (const std::exception& error) {
    SkipMissedSaves();
    if (is_scheduled) group_.Fork().Abort(fmt::format("it was stopped by {}", error.what()));
    throw;
  }
  SkipMissedSaves();
  preempting_ |= due == Due::kPreempted;
  if (due == Due::kPreempted) preemption_signal_ = trigger_->notice_signal();
  if (preempting_) return Due::kPreempted;
  if (is_scheduled || due == Due::kYes) return Due::kYes;
  // No other process saves at this call, so throwing leaves none of them waiting.
  if (pending_ && pending_->done()) Wait();
  if (const std::optional<Error> failure = trigger_->TakeFailure()) throw Error(*failure);
  return Due::kNo;
}

bool Manager::TakeNotice() {
  PrepareToWrite("save into");
  // Only the caller knows whether the others save at this call, so a failure is not thrown.
  const Due due = trigger_->Check(/*saves_anyway=*/true);
  if (const std::optional<Error> failure = trigger_->TakeFailure()) {
    Log(LogLevel::kError, failure->what());
  }
  return due == Due::kPreempted;
}

void Manager::WhileSaving(const std::function<void()>& work) {
  SK_CHECK(trigger_);
  const Trigger::Saving saving(*trigger_);
  work();
}

std::shared_ptr<PendingSave> Manager::StartSave(int64_t step, Due due, const Capture& capture,
                                                const std::vector<int64_t>& unwanted) {
  PrepareToWrite("save into");
  const Trigger::Saving saving(*trigger_);
  Group group = ForkGroup();
  const Stopwatch waited;
  if (due == Due::kPreempted && options_.notice_s && !MakeWayForLastSave(group)) {
    NotePreemptionSaved();
    return nullptr;
  }
  WaitOrAbort(group, due == Due::kPreempted);
  if (due == Due::kYes && is_scheduled_save_) {
    cost_.NoteStall(run_->location(), waited.Seconds(), timer_.last_s());
  }
  if (options_.start_from && !latest_ && !std::exchange(has_resumed_, true)) {
    Log(LogLevel::kWarning, fmt::format("{} was not loaded: only `resume` uses `start_from`",
                                        options_.start_from->Shown()));
  }

  const Stopwatch since_start;
  Group tidiers = group.Fork();
  std::shared_ptr<Save> save;
  {
    const CostMeter::Pause pause(cost_);
    const Location destination = run_->Where(step);
    if (group.rank() == 0) TryCleanUp(destination, [&] { ClearTheWay(destination); });
    StopPreparing();
    save = capture(destination, std::move(group));
  }
  cost_.CountSave();
  if (group_.rank() == 0) save->set_run_notes(housekeeper_->NotesForStep(cost_.total()));
  timer_.Start(since_start, save->meter());
  cancels_pending_ = save->is_cancelled();
  // The pending save holds `save` for as long as it may call this.
  auto after_commit = [saved = save.get(), base = options_.incremental ? base_ : nullptr,
                       housekeeper = housekeeper_, tidiers = std::move(tidiers), step,
                       unwanted]() mutable {
    if (base) *base = saved->AsBase();
    housekeeper->AfterCommit(tidiers, step, unwanted);
  };
  pending_ = FinishInBackground(std::move(save), std::move(after_commit));
  unsaved_.reset();
  pending_is_preempted_ = due == Due::kPreempted;
  latest_ = step;
  unwanted_ = unwanted;
  return pending_;
}

std::vector<int64_t> Manager::StillUnwanted() {
  RenewAfterFork();
  if (pending_) pending_->WaitUntilDone();
  std::erase_if(unwanted_, [&](int64_t step) { return !run_->Has(step); });
  return unwanted_;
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
  std::optional<int64_t> step =
      ResumeNewest(*run_, loaders, may_move, is_private ? NoFallback(try_load) : try_load, wishes);
  has_resumed_ = true;
  SetLatest(step.value_or(-1));
  if (may_move && group.rank() == 0) housekeeper_->NoteResumed();
  if (step) {
    *base_ = {.location = run_->Where(*step), .trusted = true, .can_link = base_->can_link};
  } else if (options_.start_from) {
    last_seen_ = step =
        LoadStartingPoint(*options_.start_from, loaders, try_load, wishes.find_non_finite);
    Log(LogLevel::kInfo, fmt::format("{} has no step, and starts from {}", run_->location().Shown(),
                                     options_.start_from->Shown()));
  }
  return step;
}

void Manager::PrepareToSave(const SaveOptions& options, uint64_t bytes, bool transfers) {
  StopPreparing();
  if (options_.read_only || closed_) return;
  const MemoryPlan memory = MemoryPlan::For(options.memory_limit, options.background,
                                            options.compression != Compression::kNone,
                                            run_->location().store->traits(), transfers);
  preparer_ = std::make_unique<ThreadPool>(1);
  preparer_->Submit([bytes = std::min(bytes, memory.staging_bytes)] {
    // A buffer that proved too small would be of no use, and what is not touched costs nothing.
    const ReusedBuffer ring(bytes + bytes / 4 + 4 * kHugePageBytes, ReusedBuffer::Use::kStaging);
    ring->FaultIn({ring->data(), bytes}, Buffer::Pages::kHuge);
  });
}

void Manager::StopPreparing() {
  LeaveParentsState();
  preparer_ = nullptr;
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

void Manager::DeleteSteps(int64_t named_step, const std::function<bool(int64_t)>& goes) {
  PrepareToWrite("delete from");
  Group group = NextGroup();
  housekeeper_->Delete(group, [&] {
    ChooseStep(*run_, {StepChoice::Kind::kNumber, named_step});
    std::vector<int64_t> steps = run_->Numbers();
    std::erase_if(steps, std::not_fn(goes));
    return steps;
  });
  SetLatest(std::stoll(group.RunRound("deleting steps", Nothing, [&](const auto& /*nothing*/) {
    return std::to_string(run_->Latest().value_or(-1));
  })));
}

void Manager::Delete(int64_t step) {
  DeleteSteps(step, [&](int64_t other) { return other == step; });
}

void Manager::Rewind(int64_t step) {
  DeleteSteps(step, [&](int64_t other) { return other > step; });
}

bool Manager::Close() {
  StopPreparing();
  if (origin_.forked()) {
    Release();
    WaitForOwnSave();
  }
  if (std::exchange(closed_, true) || !trigger_) return false;
  SkipMissedSaves();
  // On every way out, the signals go back.
  std::unique_ptr<Trigger> trigger = std::move(trigger_);
  Group group = NextGroup();
  // The triggers run until all are here, since a process that is behind may need an agreement.
  group.RunRound("closing the run", Nothing, [&](const auto& /*nothing*/) {
    housekeeper_->NoteRanking();
    return Nothing();
  });
  cost_.Stop();
  // Only now, since a SIGTERM may have come during that wait.
  trigger->Stop();
  const bool terminating = preempting_ || trigger->terminating();
  trigger.reset();
  const std::string any = group.RunRound(
      "closing the run", [&] { return std::string(terminating ? "1" : ""); },
      [&](const std::vector<std::string>& flags) {
        trigger_group_.RemoveKeys();
        return std::ranges::max(flags);
      });
  WarnOfUnsavedSteps(!any.empty());
  return !any.empty();
}

void Manager::WarnOfUnsavedSteps(bool is_terminating) {
  const std::string saved = committed_ ? fmt::format("its latest saved step is {}", *committed_)
                                       : std::string("it has no saved step");
  if (is_terminating) {
    if (!preempting_) preemption_signal_ = SIGTERM;
    Log(LogLevel::kWarning,
        fmt::format("preempted by {}, with no save after it. {} is closed, and {}",
                    SignalName(preemption_signal_), run_->location().Shown(), saved));
  } else if (unsaved_) {
    Log(LogLevel::kWarning,
        fmt::format("{} was closed at step {}, but {}. End the loop with `finish(step, state)`, "
                    "which saves the last step.",
                    run_->location().Shown(), *unsaved_, saved));
  }
}

void Manager::Release() {
  StopPreparing();
  closed_ = true;
  cost_.Stop();
  // A garbage collector may call this on the trigger's thread, which cannot join itself.
  if (trigger_ && trigger_->runs_on_this_thread()) {
    std::thread([trigger = std::move(trigger_)] {}).detach();
  }
  trigger_ = nullptr;
}

void Manager::Abandon(const std::string& reason) {
  StopPreparing();
  if (origin_.forked()) Release();
  if (std::exchange(closed_, true) || !trigger_) return;
  const std::unique_ptr<Trigger> trigger = std::move(trigger_);
  group_.Fork().Abort(reason);
  trigger->Abandon(reason);
  if (pending_) pending_->WaitUntilDone();
  cost_.Stop();
}

}  // namespace shardkeep
