// When the next save of one tier is due by the clock. The Trigger has one for each tier, and turns
// process 0's into a save at the same step on every process.
//
// With a period, a save is due that long after the last. With an overhead, each pause is paid for
// by the time that follows it: at 1%, the next save is due 99 times the pause later. So the pauses
// stay at that share of the time however they vary, and the first save is due at once, to measure
// one.

#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "commit/pending.h"

namespace shardkeep {

class SaveClock {
 public:
  SaveClock(std::optional<double> period_s, std::optional<double> overhead);

  bool is_set() const { return period_s_ || overhead_; }
  bool IsDue() const;

  // A save has been agreed on, and is about to start.
  void NoteDue();
  // It has held this process's loop for `pause_s`, and goes on as `rest`, which may be null.
  void NoteSave(double pause_s, std::shared_ptr<PendingSave> rest);

  // The job waits for its slowest process. That one's pause is known only at the next agreement, so
  // what it exceeds this process's by is paid for one save later.
  double last_pause_s() const { return last_pause_s_; }
  void NoteSlowestPause(double pause_s);

 private:
  std::optional<double> period_s_;
  std::optional<double> overhead_;
  Stopwatch since_save_;
  double wait_s_;
  double last_pause_s_ = 0;
  double unpaid_s_ = 0;
  std::shared_ptr<PendingSave> running_;
};

}  // namespace shardkeep
