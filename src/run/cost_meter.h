// Adds up how long a manager holds its training loop, for RunCost, and warns when that is because
// the storage cannot keep up with the schedule.

#pragma once

#include <optional>

#include "base/clock.h"
#include "run/run_notes.h"

namespace shardkeep {

class CostMeter {
 public:
  // Counts its own life as a pause. They do not nest.
  class Pause {
   public:
    explicit Pause(CostMeter& meter) : meter_(meter) {}
    ~Pause() { meter_.cost_.paused_s += stopwatch_.Seconds(); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    CostMeter& meter_;
    Stopwatch stopwatch_;
  };

  void AddEarlierJobs(const RunCost& earlier) { cost_ = earlier; }
  // `held_s` is how long the loop stood still while the processes agreed on it.
  void CountSave(double held_s) {
    ++cost_.saves;
    cost_.paused_s += held_s;
  }

  // A save that was due has waited `waited_s` for the one before it, which took `duration_s`.
  void NoteStall(const Location& run, double waited_s, double duration_s);

  void Stop();
  RunCost total() const;

 private:
  RunCost cost_;  // Without the time since this was made, until it has stopped.
  std::optional<Stopwatch> running_ = Stopwatch();
  double stalled_s_ = 0;
  double warned_at_s_ = 0;
};

}  // namespace shardkeep
