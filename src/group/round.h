// The protocol of one round of a Group, which alone uses it. The round has its own prefix in the
// coordinator, with the keys `here/<rank>`, `in/<rank>` and `out/<rank>`.
//
//   1. Each process makes its contribution and writes `here/<rank>`. All but process 0 then write
//      the contribution to `in/<rank>`, and wait for `out/<rank>`.
//   2. Process 0 waits until all are in `here`. Contributions can be large, so late processes are
//      found by listing `here` alone.
//   3. It fetches all of `in` with one request, sees that nobody has left, and decides.
//   4. It writes the decision to the `out` keys of the first few processes, and removes `in` and
//      `here`.
//   5. Each process that receives the decision is a relay: it passes it on to a few more, and only
//      then removes its own `out`. So no process makes a call for each of the others.
//
// What can go wrong, and what follows:
//   - A follower fails, is interrupted or times out. It writes why to the group's key
//     `left/<rank>`. Process 0 then fails this round, or the next if it has passed step 3, and also
//     any round of a Fork in which it would wait for that process.
//   - The round fails. Process 0 writes the failure to each waiting process itself.
//   - A relay has left or died. The decision then stays in its `out`, where those below it look
//     from time to time.
//   - A process has restarted. See membership.h.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "group/group.h"
#include "group/retrying_coordinator.h"

namespace shardkeep {

// One round, as one process sees it. Process 0 calls Lead, and the others Follow.
class Group::Round {
 public:
  Round(Group& group, std::string phase);

  std::string Lead(const Contribute& contribute, const Decide& decide);
  std::string Follow(const Contribute& contribute);

  // Tells the others why this process takes no further part. Waits for none of them.
  void GiveUp(const std::string& reason) noexcept;

 private:
  // The decision, or the error that took its place.
  struct Answer {
    std::optional<ErrorCode> failure;
    std::string text;
    bool undecided = false;  // The round failed before process 0 began to decide.

    std::string Encode() const;
    static Answer Decode(const std::string& bytes);
    static Answer OfCurrentException();
  };

  // Process 0.
  std::vector<std::string> Collect(std::string own);
  std::string Unwrap(int rank, const std::string& message);
  std::optional<std::string> AwaitFrom(int rank, std::string_view box);
  void NoteLeavers(const std::string& operation);
  void NoteRestarts();
  void Announce(const Answer& answer);

  // The others.
  Answer Ask(const Contribute& contribute);
  std::optional<Answer> FindAnswer(std::chrono::milliseconds wait, bool asks_relays);
  void Take(const Answer& answer);
  void Leave(const std::string& reason);

  // Both.
  std::string KeyOf(std::string_view box, int rank) const;
  void Tell(const Answer& answer);
  std::vector<int> Absent();
  // `has_come` waits for at most the time given, and is told when to look with more care.
  void WaitFor(int awaited, const std::function<bool(std::chrono::milliseconds, bool)>& has_come);

  Group& group_;
  RetryingCoordinator coordinator_;
  const int rank_;
  const int number_;
  const std::string prefix_;
  const std::string phase_;
  Stopwatch waiting_;
  double limit_s_;
  double next_warning_s_;
  bool has_arrived_ = false;
  int64_t told_ = 0;                 // How many have been given the answer by this process.
  int late_ = 0;                     // A process that was last seen to be absent.
  std::map<int, std::string> gone_;  // On process 0: those that wait for no answer, and why.
};

}  // namespace shardkeep
