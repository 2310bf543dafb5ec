// Saves that are set off by a signal or by the clock, and not by a step number. The Manager owns a
// Trigger and calls Check at every training step. A "notice" is one process's news that such a save
// is due; trigger.cc has the steps by which the processes then agree on when to make it.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "group/group.h"
#include "run/signals.h"

namespace shardkeep {

// Ordered by urgency.
enum class Due : uint8_t { kNo, kYes, kPreempted };

struct TriggerOptions {
  std::optional<double> period_s;  // A save is due this long after the last.
  std::vector<int> signals;        // Each is a notice of preemption.
  // A SIGTERM ends the process if no call of Check has followed it by then. By default that is
  // a few times the longest that the loop has taken between two calls.
  std::optional<double> grace_s;
};

// Turns what happens at a time, a signal to any one process or the end of a period, into a save at
// one and the same call of Check on every process. It counts calls, so step numbers may skip.
//
// A thread of each process looks for a notice in the coordinator. Seeing one, it holds its loop at
// the next Check, and the threads agree on the call after the furthest that any loop has reached.
// They need nothing from the loops, so a collective in flight cannot block them. Until there is a
// notice, Check neither waits nor talks to anyone.
class Trigger {
 public:
  Trigger(Group group, const TriggerOptions& options);
  ~Trigger();
  Trigger(const Trigger&) = delete;
  Trigger& operator=(const Trigger&) = delete;

  // Once for each step, the same number of times on every process.
  Due Check();

  // Spans the part of a save that the loop waits for. The grace after a SIGTERM does not run out
  // meanwhile, and the period starts again afterwards.
  class Saving {
   public:
    explicit Saving(Trigger& trigger);
    ~Saving();
    Saving(const Saving&) = delete;
    Saving& operator=(const Saving&) = delete;

   private:
    Trigger& trigger_;
  };

  // Ends the thread. Signals are still caught and counted.
  void Stop();
  bool runs_on_this_thread() const { return thread_.get_id() == std::this_thread::get_id(); }

  // Whether a SIGTERM has come that no save has answered.
  bool terminating() const { return signals_.unanswered_terminations() > 0; }

 private:
  Due LocalNotice() const;
  void Watch();
  void LookForNotice();
  void Agree();
  bool GraceIsOver();

  Group group_;
  TriggerOptions options_;
  SignalWatch signals_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;
  uint64_t calls_ = 0;
  uint64_t signals_served_ = 0;
  Stopwatch since_save_;
  Stopwatch since_call_;
  double longest_gap_s_ = 0;
  bool saving_ = false;
  bool agreeing_ = false;
  std::map<uint64_t, Due> agreed_;  // By call, until this process has made it.
  std::exception_ptr failure_;

  // The thread's own.
  uint64_t notices_ = 0;
  std::optional<Stopwatch> since_termination_;
  uint64_t terminations_seen_ = 0;
  std::optional<double> insisted_at_s_;
  std::thread thread_;
};

}  // namespace shardkeep
