#include "run/manager.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "run/removal.h"

namespace shardkeep {
namespace {

// How often a run is swept for what dead writers left. Once is not enough, since a writer on
// another host is known to be dead only after it has been silent for long.
constexpr double kSweepPeriodSeconds = 600;

std::string Nothing() { return {}; }

void CheckOptions(const ManagerOptions& options) {
  options.retention.Check();
  if (options.every_steps.value_or(1) < 1 || !(options.trigger.period_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`every` must be at least one step, or a positive length of time");
  }
  options.extension->Check();
  if (!(options.trigger.grace_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`grace` must be a positive number of seconds");
  }
}

// What the processes must agree on, or they would save different steps.
std::string Schedule(const ManagerOptions& options) {
  return fmt::format("{} {} {} {}", options.every_steps.value_or(0),
                     options.trigger.period_s.has_value(), options.trigger.signals.empty(),
                     options.shared);
}

void SweepRun(const RunDirectory& run) {
  TryCleanUp(run.location(), [&] {
    for (const std::string& name : RemoveLeftovers(run.location())) {
      Log(LogLevel::kInfo, fmt::format("removed the leftover {}", (run.location() / name).Shown()));
    }
  });
}

// A round in which process 0 deletes steps, and returns their names. The result is those of which
// this process must then delete its own part, since it has a private folder.
std::vector<std::string> DeleteOnLeader(
    Group& group, bool shared, const std::string& phase,
    const std::function<std::vector<std::string>()>& delete_steps) {
  const std::string answer = group.RunRound(phase, Nothing, [&](const auto& /*nothing*/) {
    ByteWriter out;
    for (const std::string& name : delete_steps()) out.String(name);
    return out.Take();
  });
  std::vector<std::string> names;
  if (shared || group.rank() == 0) return names;
  for (ByteReader in(answer); in.remaining() > 0;) names.emplace_back(in.String());
  return names;
}

// Deletes this process's part of the steps `names`, and of those that were stuck before.
void DeleteOwnParts(const Location& run, std::vector<std::string> names, StepRemover& remover) {
  std::ranges::move(remover.Stuck(), std::back_inserter(names));
  remover.Remove(names, [&](const std::string& name) { DeleteStep(run / name); });
}

std::string DeleteOne(RunDirectory& run, int64_t step, const ManagerOptions& options) {
  std::string name(BaseName(run.Where(step).path));
  options.extension->Remove(run.Where(step));
  run.NoteDeleted(step);
  return name;
}

// On process 0, after a commit. Returns the names of the steps that went.
std::vector<std::string> DeleteOld(RunDirectory& run, std::vector<int64_t> unwanted,
                                   const ManagerOptions& options, StepRemover& remover) {
  TryCleanUp(run.location(), [&] {
    std::ranges::copy(run.Expired(options.retention), std::back_inserter(unwanted));
  });
  std::vector<std::string> names;
  std::map<std::string, int64_t> numbers;
  for (const int64_t step : unwanted) {
    numbers[names.emplace_back(BaseName(run.Where(step).path))] = step;
  }
  return remover.Remove(names,
                        [&](const std::string& name) { DeleteOne(run, numbers[name], options); });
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

void RunExtension::Prepare(RunDirectory& run, const std::string& metadata) const {
  MakeDirectories(run.location());
  if (!metadata.empty()) run.WriteMetadata(metadata);
}

void RunExtension::Remove(const Location& step) const { DeleteStep(step); }

Manager::Manager(const Location& directory, const ManagerOptions& options, Group group)
    : options_(options), group_(std::move(group)), since_sweep_(directory.store->clock()) {
  // Later calls each talk through a Group::Fork of their own. This round uses `group` itself, since
  // that is what a process aborts if it fails before it gets here.
  const std::string state = group_.RunRound(
      "opening the run",
      [&] {
        CheckOptions(options);
        run_ = std::make_shared<RunDirectory>(directory, options.naming);
        return Schedule(options);
      },
      [&](const std::vector<std::string>& schedules) {
        if (std::ranges::count(schedules, schedules[0]) != std::ssize(schedules)) {
          Fail(ErrorCode::kMismatch,
               "the processes differ in `every`, `on_preemption` or `shared`. Give all the same.");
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
  if (!options_.read_only) {
    // First, since the leftovers may have filled the disk.
    SweepRun(*run_);
    options_.extension->Prepare(*run_, options_.metadata);
  }
  run_->Refresh();
  const std::vector<int64_t> steps = run_->Numbers();
  ByteWriter out;
  out.SignedVarint(steps.empty() ? -1 : steps.back());
  out.String(run_->naming().prefix.value_or(""));
  out.Varint(run_->naming().digits.value_or(1));
  return out.Take();
}

void Manager::Adopt(const std::string& state) {
  ByteReader in(state);
  SetLatest(in.SignedVarint());
  if (group_.rank() == 0) return;
  StepNaming naming{std::string(in.String()), static_cast<int>(in.Varint())};
  run_ = std::make_shared<RunDirectory>(run_->location(), std::move(naming));
}

void Manager::SetLatest(int64_t step) {
  latest_ = committed_ = last_seen_ = step < 0 ? std::nullopt : std::optional(step);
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
  Leak(remover_);
  remover_ = std::make_shared<StepRemover>();
  if (!trigger_) return;
  Leak(trigger_);
  // The child keeps the default action of signals, so that its parent can end it.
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
    pending_->Wait();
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
  if (pending_is_preempted_) preempting_ = false;
}

// The processes learn of a failed save at different calls. One that throws here tells the others,
// which may have got past it and be waiting. Each collective call forks `group_` exactly once,
// here, so the processes stay in step whichever of them throws.
Group Manager::NextGroup(bool is_preempted) {
  RenewAfterFork();
  SkipMissedSaves();
  Group group = group_.Fork();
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
  return group;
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
  Fail(ErrorCode::kExists,
       "cannot save step {} into {}, which already has step {}. Resume from that, or go back on "
       "purpose with `rewind`.",
       step, run_->location().Shown(), latest_.value_or(step));
}

Due Manager::Check(int64_t step, bool force) {
  PrepareToWrite("save into");
  // First, so that a refused step does not use up a notice.
  CheckIsAhead(step);
  bool is_scheduled = force || preempting_;
  if (const auto every = options_.every_steps) {
    is_scheduled |= step % *every == 0 || (last_seen_ && step / *every > *last_seen_ / *every);
  }
  last_seen_ = step;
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

std::shared_ptr<PendingSave> Manager::StartSave(int64_t step, Due due, const Capture& capture,
                                                const std::vector<int64_t>& unwanted) {
  PrepareToWrite("save into");
  const Trigger::Saving saving(*trigger_);
  Group group = NextGroup(due == Due::kPreempted);
  const Location destination = run_->Where(step);
  if (group.rank() == 0) TryCleanUp(destination, [&] { ClearTheWay(destination); });
  const bool sweeps = since_sweep_.Seconds() > kSweepPeriodSeconds;
  if (sweeps) since_sweep_ = Stopwatch(destination.store->clock());

  // The step is durable by then, so nothing that goes wrong in it fails the save.
  auto tidy = [run = run_, remover = remover_, options = options_, tidiers = group.Fork(), step,
               sweeps, unwanted]() mutable {
    run->NoteCommitted(step);
    remover->Forget(std::string(BaseName(run->Where(step).path)));
    TryCleanUp(run->location(), [&] {
      std::vector<std::string> parts =
          DeleteOnLeader(tidiers, options.shared, "removing old steps", [&] {
            std::vector<std::string> names = DeleteOld(*run, unwanted, options, *remover);
            if (sweeps) SweepRun(*run);
            return names;
          });
      if (tidiers.rank() != 0) DeleteOwnParts(run->location(), std::move(parts), *remover);
    });
  };
  StopPreparing();
  std::shared_ptr<Save> save = capture(destination, std::move(group));
  // The pending save holds `save` for as long as it may call this.
  auto after_commit = [saved = save.get(), base = options_.incremental ? base_ : nullptr,
                       tidy = std::move(tidy)]() mutable {
    if (base) *base = saved->AsBase();
    tidy();
  };
  pending_ = FinishInBackground(std::move(save), std::move(after_commit));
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

std::optional<int64_t> Manager::Resume(const TryLoad& try_load, std::optional<Group> readers) {
  Group group = NextGroup();
  const bool may_move = !options_.read_only && !closed_;
  const bool is_private = !options_.shared && group.size() > 1;
  const std::optional<int64_t> step = ResumeNewest(*run_, readers ? *readers : group, may_move,
                                                   is_private ? NoFallback(try_load) : try_load);
  SetLatest(step.value_or(-1));
  if (step) *base_ = {.location = run_->Where(*step), .trusted = true, .can_link = base_->can_link};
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

Location Manager::Find(std::optional<int64_t> step) {
  const std::vector<int64_t> steps = Steps();
  if (!step && !steps.empty()) step = steps.back();
  if (step && run_->Has(*step)) return run_->Where(*step);
  std::vector<std::string> newest_first(steps.size());
  std::ranges::transform(steps, newest_first.rbegin(), [](int64_t s) { return std::to_string(s); });
  Fail(ErrorCode::kNotFound, "{} has no step {}{}", run_->location().Shown(),
       step ? std::to_string(*step) : "yet",
       steps.empty() ? "" : ". It has " + Abridged(newest_first, 8));
}

std::optional<int64_t> Manager::Best() {
  if (options_.retention.metric.empty()) {
    Fail(ErrorCode::kInvalid, "to rank its steps, the manager needs best_metric");
  }
  LeaveParentsState();
  WaitForOwnSave();
  return run_->Best(options_.retention);
}

std::vector<int64_t> Manager::WaitForSteps(int64_t after, double timeout_s) {
  const double period_s = run_->location().store->abilities().answers_quickly ? 0.25 : 2;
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
  std::vector<std::string> parts = DeleteOnLeader(group, options_.shared, "deleting steps", [&] {
    Find(named_step);
    const std::vector<int64_t> steps = run_->Numbers();
    std::vector<std::string> names;
    for (size_t i = steps.size(); i-- > 0;) {
      if (goes(steps[i])) names.push_back(DeleteOne(*run_, steps[i], options_));
    }
    return names;
  });
  if (group.rank() != 0) DeleteOwnParts(run_->location(), std::move(parts), *remover_);
  SetLatest(std::stoll(group.RunRound("deleting steps", Nothing, [&](const auto& /*nothing*/) {
    const std::vector<int64_t> steps = run_->Numbers();
    return std::to_string(steps.empty() ? -1 : steps.back());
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
  group.RunRound("closing the run", Nothing, [](const auto& /*nothing*/) { return Nothing(); });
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
  return !any.empty();
}

void Manager::Release() {
  StopPreparing();
  closed_ = true;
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
}

}  // namespace shardkeep
