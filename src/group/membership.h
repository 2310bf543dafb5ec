// A process's place in its job. All processes make the same collective calls in the same order, so
// each numbers its calls, and the number names the call's keys in the coordinator.
//
// A process that is started again while the coordinator lives on, as `jax_enable_recoverability`
// allows, would count from 0, where it finds keys that were meant for its earlier life. So:
//   1. Before its first round, each process but 0 notes in the coordinator that it has been there.
//      If it finds such a note of another life, it has restarted.
//   2. It then asks process 0 for the number of the next call, and reads no other key meanwhile.
//   3. Process 0 looks for such requests while it waits in a round. If that is the first round of a
//      call, and the earlier life has not been in it, process 0 answers with the call's number. In
//      any other round it refuses, and that round fails.
//   4. The process notes the number, and counts on from it. Rounds that belong to an earlier call,
//      such as those of a manager that was open before, fail at once from then on.

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "group/coordinator.h"

namespace shardkeep {

// One for each connection of a process to a coordinator. Thread-safe.
class Membership {
 public:
  // The number of a new call, as far as this process can tell by itself.
  uint64_t NextCall() { return next_call_++; }

  // Step 1, the first time. Returns whether this process has restarted and has yet to rejoin.
  bool MustRejoin(Coordinator& coordinator);

  // Steps 2 and 4. Returns the true number of the call that this process is in. kPeer if process 0
  // refuses, or does not answer in time; the next call then asks again. Open to interrupts.
  uint64_t Rejoin(Coordinator& coordinator, double timeout_s);

  bool has_rejoined() const { return state_ == State::kRejoined; }

 private:
  enum class State : uint8_t { kUnknown, kFirstLife, kRestarted, kRejoined };

  const std::string life_ = RandomHex(16);
  std::atomic<State> state_ = State::kUnknown;
  std::atomic<uint64_t> next_call_ = 0;
};

// What process 0 knows of a process that has restarted.
struct Restart {
  int rank = 0;
  std::string request;                 // Its id, while the process waits for an answer.
  std::optional<uint64_t> first_call;  // Once it has rejoined.
};

// For step 3: the processes that have restarted and are no members of `call`.
std::vector<Restart> RestartsOutside(Coordinator& coordinator, uint64_t call);
// These do nothing for a process that is not asking.
void Admit(Coordinator& coordinator, const Restart& restart, uint64_t call);
void Refuse(Coordinator& coordinator, const Restart& restart, const std::string& reason);

}  // namespace shardkeep
