#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "save/save.h"

namespace shardkeep {

// A save that has captured everything, and finishes on a thread of its own.
// The process keeps a list of them, to bound their memory and to keep saves to one place in order.
class PendingSave {
 public:
  // `after_commit` runs on that thread too, if set. A failure is kept for Wait, and is logged at
  // once if nobody is waiting.
  static std::shared_ptr<PendingSave> Start(std::shared_ptr<Save> save,
                                            std::function<void()> after_commit = nullptr);

  // Open to interrupts, which leave the save running. Rethrows its failure, every time.
  SaveStats Wait();

  // Like Wait, but a failure stays unreported.
  void WaitUntilDone() const;

  bool done() const;
  bool failed() const;

 private:
  friend struct PendingList;

  void Run() noexcept;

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
