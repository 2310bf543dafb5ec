// A notice of preemption may come while an older step is still being written, and leave no time for
// both that and the new one. Given the notice's length, the manager asks here which to finish:
//   1. If the new step is sure to fit, but not after the older, the older is given up.
//   2. Otherwise the older is finished. The new one follows only if it is then still sure to fit.
// Each is one round, so the slowest process and the earliest signal decide for all.

#pragma once

#include <memory>

#include "base/clock.h"
#include "base/progress.h"
#include "group/group.h"

namespace shardkeep {

// Times a manager's saves, to tell how long the next will take.
class SaveTimer {
 public:
  // For each save, once it has captured the tree. `since_start` began before that.
  void Start(Stopwatch since_start, std::shared_ptr<const ProgressMeter> meter);
  void NoteSuccess(double duration_s);

  double last_s() const { return last_s_; }
  // How long a whole save is likely to take; infinite if nothing tells yet. And how much of that
  // the one that is running has left.
  double WholeSeconds(bool is_running) const;
  double RestSeconds(bool is_running) const;

 private:
  Stopwatch since_start_;
  std::shared_ptr<const ProgressMeter> meter_;
  double last_s_ = 0;
  double before_last_s_ = 0;
};

// What one process knows, in seconds.
struct SaveOutlook {
  double left_s = 0;  // Of the notice.
  double whole_s = 0;
  double rest_s = 0;
};

struct LastSavePlan {
  bool older_is_running = false;
  bool newer_fits = false;
  bool both_fit = false;
};

// Collective.
LastSavePlan PlanLastSave(Group& group, const SaveOutlook& outlook);

}  // namespace shardkeep
