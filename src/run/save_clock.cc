#include "run/save_clock.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardkeep {
namespace {

// It only has to outlast the moment between the agreement on a save and its start.
constexpr double kWaitWhileStartingSeconds = 1;
// One interval pays for at most this many usual pauses.
constexpr double kMostPausesAtOnce = 3;

}  // namespace

SaveClock::SaveClock(std::optional<double> period_s, std::optional<double> overhead)
    : period_s_(period_s), overhead_(overhead), wait_s_(period_s.value_or(HUGE_VAL)) {}

// Waiting for the save before would be a pause too, which an overhead is meant to avoid.
bool SaveClock::IsDue() const {
  return is_set() && since_save_.Seconds() >= wait_s_ && (!running_ || running_->done());
}

void SaveClock::Backdate(double seconds) {
  if (!period_s_) return;
  since_save_ = {};
  wait_s_ = *period_s_ - seconds;
}

void SaveClock::NoteDue() {
  since_save_ = {};
  wait_s_ = period_s_.value_or(std::max(wait_s_, kWaitWhileStartingSeconds));
}

void SaveClock::NoteSave(double pause_s, std::shared_ptr<PendingSave> rest) {
  since_save_ = {};
  if (period_s_) wait_s_ = *period_s_;
  if (!overhead_) return;
  const double usual_s =
      std::exchange(has_measured_, true) ? std::min(pause_s, last_pause_s_) : pause_s;
  last_pause_s_ = pause_s;
  unpaid_s_ += pause_s;
  const double paid_s = std::min(unpaid_s_, kMostPausesAtOnce * usual_s);
  unpaid_s_ -= paid_s;
  wait_s_ = paid_s * (1 / *overhead_ - 1);
  running_ = std::move(rest);
}

void SaveClock::NoteSlowestPause(double pause_s) {
  unpaid_s_ += std::max(pause_s - last_pause_s_, 0.0);
}

}  // namespace shardkeep
