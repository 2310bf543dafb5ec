// An evaluator holds the step that it works on, and retention leaves that step alone. Both sides
// use empty files, and each writes before it looks, so that one of them
// always sees the other:
//   The evaluator   1. writes its hold,  2. waits for any notice of deletion that it then sees to
//                   go,  3. checks that the step is still there.
//   The trainer     1. writes a notice of deletion,  2. lists the holds,  3. deletes the steps that
//                   have none, and removes its notice.
// A hold expires with its process, or, if that is on another host, once it is no longer renewed.

#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "base/thread_pool.h"
#include "store/location.h"
#include "store/writer_id.h"

namespace shardkeep {

// Steps 1 and 2 of the evaluator. The step is held, and a thread renews that, until this goes.
class StepHold {
 public:
  StepHold(const Location& notes_folder, int64_t step);
  ~StepHold();
  StepHold(const StepHold&) = delete;
  StepHold& operator=(const StepHold&) = delete;

 private:
  void Release();

  WriterId id_;
  Location file_;
  std::optional<ThreadPool> renewer_;
};

// The trainer's side, around its deletions.
class DeletionNotice {
 public:
  // With `only_looks`, it writes and removes nothing.
  explicit DeletionNotice(const Location& notes_folder, bool only_looks = false);
  ~DeletionNotice();
  DeletionNotice(const DeletionNotice&) = delete;
  DeletionNotice& operator=(const DeletionNotice&) = delete;

  // Those that killed trainers have left.
  static void RemoveExpired(const Location& run);

  bool IsHeld(int64_t step) const { return held_.contains(step); }

 private:
  void Withdraw();

  WriterId id_;
  std::optional<Location> file_;
  std::set<int64_t> held_;
};

}  // namespace shardkeep
