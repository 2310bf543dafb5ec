// Background saves. Once a save has captured (copied) its arrays, FinishInBackground hands the rest
// to a PendingSave, which the caller may wait on. New saves, loads and the program's exit use the
// functions at the end to wait for the saves that they must not overtake.

#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <string>

#include "base/forks.h"
#include "store/location.h"

namespace shardkeep {

struct SaveStats {
  uint64_t bytes = 0;         // Of the data files that this process wrote.
  uint64_t reused_bytes = 0;  // Of its chunks that are shared with the base instead.
  double pause_s = 0;         // Until everything was captured.
  double duration_s = 0;      // Until the commit.
  uint64_t tree_bytes = 0;    // Of all the arrays, on every process, before any compression.
};

// A save that has captured everything, and finishes on a thread of its own.
// The process keeps a list of them, to bound their memory and to keep saves to one place in order.
class PendingSave {
 public:
  // `finish` runs on that thread, and is destroyed there. A failure is kept for Wait, and is logged
  // at once if nobody is waiting. `staging_bytes` is the memory that the save holds until then.
  static std::shared_ptr<PendingSave> Start(const Location& destination, uint64_t staging_bytes,
                                            std::function<SaveStats()> finish);

  // Open to interrupts, which leave the save running. Rethrows its failure, every time.
  SaveStats Wait();

  // Like Wait, but a failure stays unreported. Returns whether it ended within that time.
  bool WaitUntilDone(double timeout_s = std::numeric_limits<double>::infinity()) const;

  // For a save that has been asked to stop: its failure is then no news, and is not logged.
  void ExpectFailure();

  bool done() const;
  bool failed() const;

  // Whether this is a forked child of the process that saves. If the save had not ended by the
  // fork, the child cannot learn how it does: there it is done, and has failed with kInvalid.
  bool inherited() const { return origin_.forked(); }

 private:
  friend struct PendingList;

  void Run() noexcept;

  Origin origin_;
  std::function<SaveStats()> finish_;
  std::string url_;
  uint64_t staging_bytes_ = 0;
  // Guarded by the list's mutex.
  bool done_ = false;
  bool expects_failure_ = false;
  int waiters_ = 0;
  SaveStats stats_;
  std::exception_ptr failure_;
};

// Waits until a new save may start: no pending save has the same destination, only a few are
// pending, and if the new one stages much memory, no other does.
void WaitForRoom(const Location& destination, uint64_t staging_bytes);

// Waits for the pending saves to `location`, into it, or around it.
void WaitForSavesAt(const Location& location);

// Waits for every pending save, and logs again the failures that no Wait has reported.
void FinishPendingSaves();

}  // namespace shardkeep
