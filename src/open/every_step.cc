#include "open/every_step.h"

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "base/budget.h"
#include "base/thread_pool.h"
#include "open/attempt.h"
#include "open/version.h"

namespace shardkeep {
namespace {

// False if the step has been deleted.
bool ReadUnlessDeleted(const Location& step, const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound || IsOvertaken(error)) throw;
  }
  // It may have been saved again since, so only a failure of one known version counts.
  bool is_there = false;
  ReadConsistently([&](ReadAttempt& attempt) {
    attempt.Watch(VersionAt(step));
    is_there = IsStillCommitted(step);
    if (is_there) read();
  });
  return is_there;
}

}  // namespace

std::vector<Step> ReadEveryStep(
    const Location& run, int threads, const std::function<void(const Step&)>& read,
    const std::function<void(const Step&, const Error&)>& on_unreadable) {
  std::vector<Step> steps;
  std::set<std::string> done;  // Committed steps, which a later attempt need not read again.
  ReadConsistently([&](ReadAttempt& attempt) {
    steps = ListSteps(run);
    std::vector<uint8_t> is_there(steps.size(), 1);
    std::mutex spending;
    ParallelFor(steps.size(), threads, [&](size_t turn, int /*worker*/) {
      const size_t i = steps.size() - 1 - turn;
      if (done.contains(steps[i].name)) return;
      const SpendingInTurn in_turn(spending);
      try {
        is_there[i] = ReadUnlessDeleted(run / steps[i].name, [&] { read(steps[i]); }) ? 1 : 0;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kNotFound || IsOvertaken(error)) throw;
        on_unreadable(steps[i], error);
      }
    });
    std::vector<Step> kept;
    bool has_newest = true;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].state == StepState::kCommitted) has_newest = is_there[i] != 0;
      if (is_there[i] == 0) continue;
      if (steps[i].state == StepState::kCommitted) done.insert(steps[i].name);
      kept.push_back(std::move(steps[i]));
    }
    steps = std::move(kept);
    if (!has_newest) attempt.StartAgain(run);
  });
  return steps;
}

}  // namespace shardkeep
