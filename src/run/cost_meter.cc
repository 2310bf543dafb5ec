#include "run/cost_meter.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.h"
#include "base/units.h"

namespace shardkeep {
namespace {

// A shorter wait is within what a sync varies by, and says nothing about the schedule.
constexpr double kShortestStallSeconds = 0.1;
// The first warning comes after this much waiting in all, and the next each time it is tenfold.
constexpr double kFirstStallWarningSeconds = 0.5;
constexpr double kStallWarningGrowth = 10;

}  // namespace

bool CostMeter::IsWorthAWarning(double waited_s) {
  if (waited_s < kShortestStallSeconds) return false;
  stalled_s_ += waited_s;
  if (stalled_s_ < std::max(kFirstStallWarningSeconds, kStallWarningGrowth * warned_at_s_)) {
    return false;
  }
  warned_at_s_ = stalled_s_;
  return true;
}

void CostMeter::NoteLocalStall(const Location& folder, double waited_s) {
  if (!IsWorthAWarning(waited_s)) return;
  Log(LogLevel::kWarning,
      fmt::format("the local tier at {} is slower than the schedule: the loop has stalled for {} "
                  "in all, waiting for one step to be written and copied before it could save the "
                  "next. Raise the local `every`, or `rate`.",
                  folder.Shown(), HumanDuration(stalled_s_)));
}

void CostMeter::NoteStall(const Location& run, double waited_s, double duration_s) {
  if (!IsWorthAWarning(waited_s)) return;
  Log(LogLevel::kWarning,
      fmt::format("the storage at {} is slower than the schedule: the last save took {}, and the "
                  "loop has stalled for {} in all, waiting for one save before it could start the "
                  "next. Raise `every`, or try `incremental` or `compression`.",
                  run.Shown(), HumanDuration(std::max(duration_s, waited_s)),
                  HumanDuration(stalled_s_)));
}

void CostMeter::Stop() {
  cost_ = total();
  running_.reset();
}

RunCost CostMeter::total() const {
  RunCost total = cost_;
  if (running_) total.elapsed_s += running_->Seconds();
  return total;
}

}  // namespace shardkeep
