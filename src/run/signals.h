// Signal handling for preemption. The handler only counts; a Trigger polls the counts and turns
// them into a save, or calls Terminate if a SIGTERM goes unanswered for too long.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardkeep {

// Catches signals for as long as it lives, and counts them. It may be made on any thread, and
// several may overlap; the last one to go restores each signal's earlier handler.
//
// The earlier handler is not called, since it is likely to end the process, unless it is JAX's,
// which only takes note. A forked child keeps the earlier handler; see ProtectForkedChildren.
class SignalWatch {
 public:
  // kInvalid for a signal that cannot be caught.
  explicit SignalWatch(std::vector<int> signals);
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  // How many of its signals have arrived since it was made.
  uint64_t count() const;

  // The number of the last signal that any watch has caught.
  static int last_signal();

  // Tells the forked children that the signals so far have been answered by a durable save.
  static void NoteSaved();

  // How many SIGTERMs no watch of this process has answered yet, if this one watches for them.
  uint64_t unanswered_terminations() const;
  static void AnswerTerminations();

 private:
  void Release();

  std::vector<int> signals_;
  uint64_t count_at_start_ = 0;
};

// A scheduler signals every process of a job, and the loop cannot reach its next save if that kills
// its data loader's workers. So from this call on, a forked child for which SIGTERM, SIGUSR1 or
// SIGUSR2 would be fatal outlives one that its parent has had too, and is watching for. A SIGTERM
// then ends it once the parent's watch has ended. Any other signal acts as it would have.
// Workers are often forked before there is a watch, so call this early.
void ProtectForkedChildren();

// "SIGTERM", or "signal 40".
std::string SignalName(int number);

// Ends the process as an uncaught SIGTERM does.
[[noreturn]] void Terminate();

}  // namespace shardkeep
