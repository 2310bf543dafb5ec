#include "run/follower.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "open/version.h"

namespace shardkeep {
namespace {

// What process 0 tells the others in place of a step's number.
constexpr std::string_view kRunHasFinished = "finished";
constexpr std::string_view kNoStepYet = "waiting";
constexpr std::string_view kNoStepInTime = "late";
constexpr size_t kMostMissedStepsNamed = 10;

}  // namespace

double StepPollSeconds(const Store& store) { return store.abilities().answers_quickly ? 0.25 : 2; }

RunFollower::RunFollower(RunDirectory run, int64_t after, Group group)
    : run_(std::move(run)), after_(after), group_(std::move(group)) {}

std::optional<int64_t> RunFollower::Next(double timeout_s) {
  Clock& clock = run_.location().store->clock();
  for (const Stopwatch waited(clock);;) {
    const std::string answer = group_.RunRound(
        "waiting for the next step", [] { return std::string(); },
        [&](const auto& /*nothing*/) {
          const std::string found = Look();
          const bool is_late = found == kNoStepYet && !(waited.Seconds() < timeout_s);
          return is_late ? std::string(kNoStepInTime) : found;
        });
    if (answer == kRunHasFinished) return std::nullopt;
    if (answer == kNoStepInTime) {
      Log(LogLevel::kWarning,
          fmt::format("no longer following {}: no step has come for {}, and its trainer has not "
                      "called `finish`",
                      run_.location().Shown(), HumanDuration(timeout_s)));
      return std::nullopt;
    }
    if (answer != kNoStepYet) return std::stoll(answer);
    clock.Sleep(
        std::clamp(timeout_s - waited.Seconds(), 0.0, StepPollSeconds(*run_.location().store)));
  }
}

// On process 0, once every process is done with the last step.
std::string RunFollower::Look() {
  Release();
  run_.Refresh();
  const std::vector<int64_t> steps = run_.Numbers();
  std::erase_if(returned_, [&](const auto& step) { return !run_.Has(step.first); });
  // Only the file can say that the run has finished, so no step is read while it does not.
  const auto says_finished = [&](const std::optional<RunNotes>& notes) {
    return notes && notes->HasFinished(run_.Latest().value_or(0));
  };
  const bool has_finished =
      says_finished(ReadRunNotes(run_.notes_folder())) && says_finished(run_.Notes());
  // It reads a record, so not at every look.
  if (has_finished || (!steps.empty() && !returned_.contains(steps.back())))
    ForgetStepsSavedAgain();
  for (const int64_t step : steps) {
    if (step > after_ && !returned_.contains(step)) waiting_.insert(step);
  }
  std::optional<int64_t> next;
  std::vector<std::string> missed;
  while (!next && !waiting_.empty()) {
    const int64_t step = waiting_.extract(waiting_.begin()).value();
    if (run_.Has(step) && TryToHold(step)) {
      returned_[next.emplace(step)] = VersionAt(run_.Where(step));
    } else {
      missed.push_back(std::to_string(step));
    }
  }
  if (!missed.empty()) {
    Log(LogLevel::kWarning,
        fmt::format(
            "{} deleted {} before the evaluator came to them: {}. Raise `keep` to evaluate all.",
            run_.location().Shown(), Counted(missed.size(), "step", "steps"),
            Abridged(missed, kMostMissedStepsNamed)));
  }
  if (next) return std::to_string(*next);
  // The last step may have come since the listing, and then it is not the latest that was listed.
  if (!has_finished) return std::string(kNoStepYet);
  run_.Refresh();
  return std::string(run_.Numbers() == steps ? kRunHasFinished : kNoStepYet);
}

// A trainer that goes back saves the newest steps anew, and then they come again.
void RunFollower::ForgetStepsSavedAgain() {
  while (!returned_.empty() && !IsCurrent(returned_.rbegin()->second))
    returned_.erase(returned_.rbegin()->first);
}

// False if the step has gone.
bool RunFollower::TryToHold(int64_t step) {
  try {
    hold_.emplace(run_.notes_folder(), step);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kStorage) throw;
    if (!std::exchange(has_warned_of_hold_, true)) {
      Log(LogLevel::kWarning,
          fmt::format("a step may be deleted while it is in use, since it cannot be held: {}",
                      error.what()));
    }
  }
  if (IsStillCommitted(run_.Where(step))) return true;
  Release();
  return false;
}

void RunFollower::Release() {
  // In a forked child, the hold and its thread are the parent's.
  if (!origin_.forked()) hold_.reset();
}

}  // namespace shardkeep
