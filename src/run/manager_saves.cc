// The half of Manager that decides on saves, starts them and waits for them.

#include <algorithm>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "run/manager.h"
#include "run/removal.h"

namespace shardkeep {
namespace {

// Whether `step` reaches a multiple of `every`, or has passed one since the loop was at `last`.
bool ReachesMultiple(int64_t step, std::optional<int64_t> last, std::optional<int64_t> every) {
  return every && (step % *every == 0 || (last && step / *every > *last / *every));
}

}  // namespace

std::optional<BaseStep> Manager::Base() {
  if (!options_.incremental || (mirror_ && mirror_->is_only_place())) return std::nullopt;
  SK_CHECK(!pending_);
  const std::optional<Location> newest =
      committed_ ? std::optional(run_->Where(*committed_)) : std::nullopt;
  if (!newest || !base_->location || newest->path != base_->location->path) {
    *base_ = {.location = newest, .can_link = base_->can_link};
  }
  return *base_;
}

// For calls that only read or close, which a save of a forked child's parent must not fail.
void Manager::WaitForOwnSave() {
  if (pending_ && !pending_->inherited()) WaitForDurable();
}

void Manager::WaitForDurable() {
  if (!pending_) return;
  try {
    const CostMeter::Pause pause(cost_);
    timer_.NoteSuccess(pending_->Wait().duration_s);
  } catch (...) {
    // Otherwise the wait was interrupted, and the save goes on.
    if (pending_->failed()) {
      pending_.reset();
      latest_ = committed_;
      anchors_.resize(1);
    }
    throw;
  }
  pending_.reset();
  committed_ = latest_;
  anchors_ = {anchors_.back()};
  if (pending_is_preempted_) NotePreemptionSaved();
}

void Manager::Wait() {
  WaitForDurable();
  if (const std::shared_ptr<PendingSave> work = LocalWork()) {
    const CostMeter::Pause pause(cost_);
    work->WaitUntilDone();
  }
}

std::shared_ptr<PendingSave> Manager::LocalWork() const { return tier_ ? tier_->work() : nullptr; }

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

// The processes learn of a failed save at different calls. One that throws here tells the others,
// which may have got past it and be waiting.
void Manager::WaitOrAbort(Group& group, bool is_preempted) {
  try {
    WaitForDurable();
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
      WaitForDurable();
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
void Manager::CheckIsAhead(int64_t step, bool force) {
  if (step < 0) Fail(ErrorCode::kInvalid, "a step's number cannot be negative, as {} is", step);
  // A step that is only local may be made durable, as `finish` does.
  if (step > latest_ && (force ? step < local_latest_ : step <= local_latest_)) {
    Fail(ErrorCode::kExists,
         "cannot save step {} into {}, which already has the local step {}. Resume from that, or "
         "go back on purpose with `rewind`.",
         step, run_->location().Shown(), *local_latest_);
  }
  if (step > latest_) return;
  if (pending_) pending_->WaitUntilDone();
  if (pending_ && pending_->failed() && step > committed_) return;
  WaitForDurable();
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

Due Manager::Scheduled(int64_t step, bool force) {
  const bool is_durable =
      force || preempting_ || ReachesMultiple(step, last_seen_, options_.every_steps);
  const bool is_local = tier_ && step > local_latest_ &&
                        ReachesMultiple(step, local_last_seen_, options_.local->every_steps);
  return (is_durable ? Due::kYes : Due::kNo) | (is_local ? Due::kLocal : Due::kNo);
}

Due Manager::Check(int64_t step, bool force) {
  PrepareToWrite("save into");
  // First, so that a refused step does not use up a notice.
  CheckIsAhead(step, force);
  const Due scheduled = Scheduled(step, force);
  const bool is_scheduled = scheduled != Due::kNo;
  last_seen_ = local_last_seen_ = unsaved_ = step;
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
  if (is_scheduled || due != Due::kNo) return scheduled | due;
  // No other process saves at this call, so throwing leaves none of them waiting.
  if (pending_ && pending_->done()) WaitForDurable();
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
  const Trigger::Saving saving(*trigger_, Due::kNo);
  work();
}

std::shared_ptr<Save> Manager::CaptureStep(const Location& destination, Group group,
                                           const Capture& capture,
                                           std::shared_ptr<StepWriter> mirror,
                                           Group& mirror_group) {
  StopPreparing();
  mirror_ = std::move(mirror);
  try {
    std::shared_ptr<Save> save = capture(destination, std::move(group));
    mirror_.reset();
    cost_.CountSave(trigger_->held_s());
    return save;
  } catch (const std::exception& error) {
    // The others may have captured their parts, and be waiting for this one in the background.
    if (std::exchange(mirror_, nullptr)) mirror_group.Abort(error.what());
    throw;
  }
}

// It goes on beside a durable save, so it touches nothing that belongs to that.
std::shared_ptr<PendingSave> Manager::StartLocalSave(int64_t step, Group& group,
                                                     const Capture& capture) {
  if (pending_ && pending_->done()) WaitOrAbort(group);
  const CostMeter::Pause pause(cost_);
  const std::shared_ptr<StepWriter> writer = tier_->Begin(group, step, false, committed_);
  if (!writer) return nullptr;
  Group copiers = group.Fork();
  std::shared_ptr<PendingSave> pending = FinishInBackground(
      CaptureStep(writer->location(), std::move(group), capture, writer, copiers));
  pending->ExpectFailure();  // The tier warns of it.
  tier_->Follow(writer, anchors_, std::move(copiers));
  local_latest_ = step;
  return pending;
}

std::shared_ptr<PendingSave> Manager::StartSave(int64_t step, Due due, const Capture& capture,
                                                const std::vector<int64_t>& unwanted) {
  PrepareToWrite("save into");
  Trigger::Saving saving(*trigger_, due);
  Group group = ForkGroup();
  if (due == Due::kLocal) {
    SK_CHECK(tier_);
    std::shared_ptr<PendingSave> pending = StartLocalSave(step, group, capture);
    saving.set_rest(Due::kLocal, LocalWork());
    return pending;
  }
  if (due == Due::kPreempted && tier_) tier_->Hurry();
  const Stopwatch waited;
  if (due == Due::kPreempted && options_.notice_s && !MakeWayForLastSave(group)) {
    NotePreemptionSaved();
    return nullptr;
  }
  WaitOrAbort(group, due == Due::kPreempted);
  if (due != Due::kPreempted && is_scheduled_save_) {
    cost_.NoteStall(run_->location(), waited.Seconds(), timer_.last_s());
  }
  if (options_.start_from && !latest_ && !std::exchange(has_resumed_, true)) {
    Log(LogLevel::kWarning, fmt::format("{} was not loaded: only `resume` uses `start_from`",
                                        options_.start_from->Shown()));
  }

  const Stopwatch since_start;
  Group tidiers = group.Fork();
  Group copiers = group.Fork();
  std::shared_ptr<StepWriter> mirror;
  std::shared_ptr<Save> save;
  {
    const CostMeter::Pause pause(cost_);
    const Location destination = run_->Where(step);
    if (group.rank() == 0) TryCleanUp(destination, [&] { ClearTheWay(destination); });
    if (due == Due::kBoth && tier_ && step > local_latest_) {
      mirror = tier_->Begin(group, step, true, committed_);
    }
    save = CaptureStep(destination, std::move(group), capture, mirror, copiers);
  }
  anchors_.push_back(std::make_shared<DurableAnchor>(DurableAnchor{{step, save->id()}}));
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
  saving.set_rest(Due::kYes, pending_);
  if (mirror) {
    tier_->Follow(mirror, anchors_, std::move(copiers));
    saving.set_rest(Due::kLocal, LocalWork());
  }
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

}  // namespace shardkeep
