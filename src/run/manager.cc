#include "run/manager.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace shardkeep {
namespace {

void CheckLocalOptions(const ManagerOptions& options) {
  options.local->Check();
  if (!(options.trigger.local_period_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "the local `every` must be a positive length of time");
  }
  if (options.read_only) {
    Fail(ErrorCode::kInvalid,
         "a read-only manager takes no `local`: local steps are for the job that saves them");
  }
  if (!options.shared) {
    Fail(ErrorCode::kInvalid, "`local` needs a run that all processes share, not shared=False");
  }
}

void CheckOptions(const ManagerOptions& options) {
  // The run may remember the metric, so only process 0 can tell whether keep_best lacks one.
  Retention rules = options.retention;
  if (options.takes_notes && rules.metric.empty()) rules.metric = "remembered";
  rules.Check();
  if (options.every_steps.value_or(1) < 1 || !(options.trigger.period_s.value_or(1) > 0)) {
    Fail(ErrorCode::kInvalid, "`every` must be at least one step, or a positive length of time");
  }
  for (const auto overhead : {options.trigger.overhead, options.trigger.local_overhead}) {
    if (overhead && !(*overhead > 0 && *overhead < 1)) {
      Fail(ErrorCode::kInvalid, "an overhead is a share between 0 and 1, such as 0.01 for 1%");
    }
  }
  if (options.local) CheckLocalOptions(options);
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
  const TriggerOptions& trigger = options.trigger;
  const std::string local =
      !options.local
          ? ""
          : fmt::format("{} {} {} {}", options.local->every_steps.value_or(0),
                        options.local->copies.value_or(0), trigger.local_period_s.has_value(),
                        trigger.local_overhead.has_value());
  return fmt::format("{} {} {} {} {} {} {} {}", options.every_steps.value_or(0),
                     trigger.period_s.has_value(), trigger.overhead.has_value(),
                     trigger.signals.empty(), options.shared, options.notice_s.has_value(),
                     options.start_from.has_value(), local);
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
               "the processes differ in `every`, `on_preemption`, `notice`, `start_from`, "
               "`local` or `shared`. Give all the same.");
        }
        return OpenRun();
      });
  Adopt(state);
  if (options.read_only) return;
  if (options.local) {
    const std::string prefix = run_->naming().prefix.value_or("");
    Group openers = group_.Fork();
    tier_ = std::make_shared<LocalTier>(
        run_->notes_folder(), directory.Url() + (prefix.empty() ? "" : "/" + prefix + "_*"),
        *options.local, openers);
  }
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
  local_last_seen_ = std::max(latest_, local_latest_);
  unsaved_.reset();
  anchors_ = {std::make_shared<DurableAnchor>(
      DurableAnchor{{step}, step < 0 ? Location() : run_->Where(step)})};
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
  Leak(tier_);
  Leak(base_);
  base_ = std::make_shared<BaseStep>();
  Leak(housekeeper_);
  housekeeper_ = std::make_shared<Housekeeper>(run_, options_);
  if (!trigger_) return;
  Leak(trigger_);
  // The child catches no signal, so that its parent can end it.
  trigger_ = std::make_unique<Trigger>(
      Group(),
      TriggerOptions{.period_s = options_.trigger.period_s, .overhead = options_.trigger.overhead});
}

void Manager::RenewAfterFork() {
  LeaveParentsState();
  if (run_is_unread_) run_->Refresh();
  run_is_unread_ = false;
}

// Each collective call forks `group_` exactly once, here, so the processes stay in step whichever
// of them throws.
Group Manager::ForkGroup() {
  RenewAfterFork();
  SkipMissedSaves();
  return group_.Fork();
}

Group Manager::NextGroup() {
  Group group = ForkGroup();
  WaitOrAbort(group);
  return group;
}

void Manager::Finish() {
  PrepareToWrite("finish");
  Group group = NextGroup();
  group.RunRound("finishing the run", NoMessage, [&](const auto& /*nothing*/) {
    housekeeper_->NoteFinished(committed_.value(), cost_.total());
    return NoMessage();
  });
  if (tier_) ForgetLocalSteps(group);
  unsaved_.reset();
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
  const std::shared_ptr<LocalTier> tier = std::move(tier_);
  Group group = NextGroup();
  if (tier) tier->Wait();
  // The triggers run until all are here, since a process that is behind may need an agreement.
  group.RunRound("closing the run", NoMessage, [&](const auto& /*nothing*/) {
    housekeeper_->NoteRanking();
    return NoMessage();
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
  tier_ = nullptr;
}

void Manager::Abandon(const std::string& reason) {
  StopPreparing();
  if (origin_.forked()) Release();
  if (std::exchange(closed_, true) || !trigger_) return;
  const std::unique_ptr<Trigger> trigger = std::move(trigger_);
  group_.Fork().Abort(reason);
  trigger->Abandon(reason);
  if (pending_) pending_->WaitUntilDone();
  if (const std::shared_ptr<LocalTier> tier = std::move(tier_)) tier->Wait();
  cost_.Stop();
}

}  // namespace shardkeep
