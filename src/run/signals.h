// Signal handling for preemption. The handler only counts; a Trigger polls the counts and turns
// them into a save, or calls Terminate if a SIGTERM goes unanswered for too long.

#pragma once

#include <cstdint>
#include <vector>

namespace shardkeep {

// Catches signals for as long as it lives, and counts them. It may be made on any thread, and
// several may overlap; the last one to go restores each signal's earlier handler.
//
// The earlier handler is not called, since it is likely to end the process, unless it is JAX's,
// which only takes note. A forked child gets the default action.
class SignalWatch {
 public:
  // kInvalid for a signal that cannot be caught.
  explicit SignalWatch(std::vector<int> signals);
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  // How many of its signals have arrived since it was made.
  uint64_t count() const;

  // How many SIGTERMs no watch of this process has answered yet, if this one watches for them.
  uint64_t unanswered_terminations() const;
  static void AnswerTerminations();

 private:
  void Release();

  std::vector<int> signals_;
  uint64_t count_at_start_ = 0;
};

// Ends the process as an uncaught SIGTERM does.
[[noreturn]] void Terminate();

}  // namespace shardkeep
