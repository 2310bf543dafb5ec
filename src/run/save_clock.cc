#include "run/save_clock.h"

#include <algorithm>
#include <utility>

namespace shardkeep {
namespace {

// Until a save has been measured. It only has to outlast the moment before that starts.
constexpr double kUnmeasuredWaitSeconds = 1;

}  // namespace

SaveClock::SaveClock(std::optional<double> period_s, std::optional<double> overhead)
    : period_s_(period_s), overhead_(overhead), wait_s_(period_s.value_or(0)) {}

// Waiting for the save before would be a pause too, which an overhead is meant to avoid.
bool SaveClock::IsDue() const {
  return is_set() && since_save_.Seconds() >= wait_s_ && (!running_ || running_->done());
}

void SaveClock::NoteDue() {
  since_save_ = {};
  if (overhead_) wait_s_ = std::max(wait_s_, kUnmeasuredWaitSeconds);
}

void SaveClock::NoteSave(double pause_s, std::shared_ptr<PendingSave> rest) {
  since_save_ = {};
  if (!overhead_) return;
  last_pause_s_ = pause_s;
  wait_s_ = (pause_s + std::exchange(unpaid_s_, 0)) * (1 / *overhead_ - 1);
  running_ = std::move(rest);
}

void SaveClock::NoteSlowestPause(double pause_s) {
  unpaid_s_ = std::max(pause_s - last_pause_s_, 0.0);
}

}  // namespace shardkeep
