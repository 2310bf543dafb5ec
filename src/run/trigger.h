// Saves that are set off by a signal or by the clock, and not by a step number. The Manager owns a
// Trigger and calls Check at every training step. A "notice" is one process's news that such a save
// is due; trigger.cc has the steps by which the processes then agree on when to make it.

#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "group/group.h"
#include "run/save_clock.h"
#include "run/signals.h"

namespace shardkeep {

// What is to be saved at a step: nothing, a durable step, a local one, or both at once. The values
// are sets of bits, and a preemption, which saves durably, absorbs the rest.
enum class Due : uint8_t { kNo = 0, kYes = 1, kLocal = 2, kBoth = 3, kPreempted = 7 };

constexpr Due operator|(Due a, Due b) {
  return static_cast<Due>(static_cast<uint8_t>(a) | static_cast<uint8_t>(b));
}
constexpr bool Includes(Due due, Due part) { return (due | part) == due; }

struct TriggerOptions {
  std::optional<double> period_s;  // A save is due this long after the last.
  std::vector<int> signals;        // Each is a notice of preemption.
  // A SIGTERM ends the process if no call of Check has followed it by then. By default that is
  // a few times the longest that the loop has taken between two calls.
  std::optional<double> grace_s;
  std::optional<double> overhead;  // In place of the period; see save_clock.h.
  // The same two, for the local tier.
  std::optional<double> local_period_s;
  std::optional<double> local_overhead;
};

// Turns what happens at a time, a signal to any one process or the end of a period, into a save at
// one and the same call of Check on every process. It counts calls, so step numbers may skip.
//
// A thread of each process looks for a notice in the coordinator. Seeing one, it holds its loop at
// the next Check, and the threads agree on the call after the furthest that any loop has reached.
// They need nothing from the loops, so a collective in flight cannot block them. Until there is a
// notice, Check neither waits nor talks to anyone. An agreement that fails lets the loops go on,
// and is tried again.
class Trigger {
 public:
  Trigger(Group group, const TriggerOptions& options);
  ~Trigger();
  Trigger(const Trigger&) = delete;
  Trigger& operator=(const Trigger&) = delete;

  // Once for each step, the same number of times on every process. A call that is interrupted
  // counts. `saves_anyway` says that every process saves at this one, whatever it returns.
  Due Check(bool saves_anyway = false);

  // How long agreements have held the loop since the last save.
  double held_s() const { return held_s_; }

  // Why the last agreement failed, once. Nothing if a later one has succeeded.
  std::optional<Error> TakeFailure();

  // How many saves the others have begun without this process since the last such question. It
  // misses one if it is interrupted, or gives up on an agreement, just as process 0 decides.
  uint64_t TakeMissedSaves();

  // Stops, for a process that gives up. The others' agreements then fail at once, with `reason`.
  void Abandon(const std::string& reason);

  // Spans the part of a save that the loop waits for. The grace after a SIGTERM does not run out
  // meanwhile, and the clocks of the tiers in `due` start again afterwards.
  class Saving {
   public:
    Saving(Trigger& trigger, Due due);
    ~Saving();
    Saving(const Saving&) = delete;
    Saving& operator=(const Saving&) = delete;

    // What goes on in the background for `tier`, which is Due::kYes or Due::kLocal.
    void set_rest(Due tier, std::shared_ptr<PendingSave> rest);

   private:
    Trigger& trigger_;
    Due due_;
    Stopwatch stopwatch_;
    std::array<std::shared_ptr<PendingSave>, 2> rests_;
  };

  // Ends the thread. Signals are still caught and counted.
  void Stop();
  bool runs_on_this_thread() const { return thread_.get_id() == std::this_thread::get_id(); }

  // Of the last notice of preemption that Check has returned: its signal, whichever process had
  // that, and how long ago this process first knew of it.
  int notice_signal() const { return notice_signal_; }
  double SecondsSinceNotice();

  // Whether a SIGTERM has come that no save has answered.
  bool terminating() const { return signals_.unanswered_terminations() > 0; }

 private:
  // A call of Check, and what is due at it.
  struct Position {
    uint64_t call = 0;
    Due due = Due::kNo;
    int signal = 0;                       // For Due::kPreempted.
    std::array<uint64_t, 2> pauses_us{};  // Of the last save of each tier.

    std::string Encode() const;
    static Position Decode(std::string_view bytes);
  };

  // These need the mutex.
  Due LocalNotice() const;
  void CountCall(bool saves_anyway);
  void NoteMissedSaves();
  bool GraceIsOver();

  void Watch();
  void Poll();
  bool HasNotice();
  void CallAgreement();
  void Agree(uint64_t agreement);
  void Settle(uint64_t agreement, Position position);

  Group group_;
  TriggerOptions options_;
  SignalWatch signals_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;
  uint64_t calls_ = 0;
  uint64_t signals_served_ = 0;
  std::atomic<int> notice_signal_ = 0;
  std::optional<Stopwatch> since_signal_;  // The first that has not been served.
  Stopwatch since_notice_;
  std::array<SaveClock, 2> clocks_;  // The durable tier's, and the local one's.
  double held_s_ = 0;                // The loop's own.
  Stopwatch since_call_;
  double longest_gap_s_ = 0;
  bool saving_ = false;
  bool agreeing_ = false;
  std::map<uint64_t, Due> agreed_;  // By call, until this process has made it.
  std::optional<Error> failure_;
  std::atomic<bool> interrupted_ = false;  // Check was, during the present agreement.
  uint64_t missed_saves_ = 0;
  // The calls with `saves_anyway`, for as long as an agreement may yet prove to have named one.
  std::set<uint64_t> saved_anyway_;

  // Agreements are numbered from 1. Only the thread writes these.
  std::atomic<uint64_t> joined_ = 0;  // The last that this process took part in.
  uint64_t settled_ = 0;              // The last that it knows to have succeeded,
  Position settled_on_;               // and its outcome.

  // The thread's own.
  std::string announced_;  // On process 0, what the key `agreement` holds.
  double retry_pause_s_ = 0;
  Stopwatch since_agreement_;
  std::optional<Stopwatch> since_warning_;
  std::optional<Stopwatch> since_termination_;
  uint64_t terminations_seen_ = 0;
  std::optional<double> insisted_at_s_;
  std::thread thread_;
};

}  // namespace shardkeep
