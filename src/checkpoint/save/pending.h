#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "checkpoint/save/save.h"

namespace shardkeep {

// A save that has captured everything, and finishes on another thread.
// The process keeps a list of them, to bound their memory and to keep saves to one place in order.
class PendingSave {
 public:
  // The caller must see to it that Run is called. `after_commit` runs there too, if set.
  static std::shared_ptr<PendingSave> Start(std::shared_ptr<Save> save,
                                            std::function<void()> after_commit = nullptr);

  // Finishes the save. A failure is kept for Wait, and is logged at once if nobody is waiting.
  void Run() noexcept;

  // Open to interrupts, which leave the save running. Rethrows its failure, every time.
  SaveStats Wait();

  // Like Wait, but a failure stays unreported.
  void WaitUntilDone() const;

  bool done() const;
  bool failed() const;

 private:
  friend struct PendingList;

  std::shared_ptr<Save> save_;
  std::function<void()> after_commit_;
  std::string url_;
  uint64_t staging_bytes_ = 0;
  // Guarded by the list's mutex.
  bool done_ = false;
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
