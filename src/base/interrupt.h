// Cooperative cancellation. Whoever starts a long operation opens an InterruptScope, and the code
// below calls CheckInterrupt between steps and waits with WaitUntil. A function that does so is
// described as "open to interrupts".

#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <semaphore>

namespace shardkeep {

// How long any wait may go without looking for an interrupt.
inline constexpr std::chrono::milliseconds kInterruptPeriod{50};

// Installs, for this thread and this scope, a check that throws when the work should stop.
// That is how Ctrl-C reaches a long call, and how a failed task stops its siblings.
// An empty check shields clean-up code from an outer one.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::function<void()> outer_;
};

// Runs this thread's check, if it has one. Call it between the steps of anything long.
void CheckInterrupt();

// Like `changed.wait(lock, ready)`, but open to interrupts.
template <typename Predicate>
void WaitUntil(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
               Predicate ready) {
  while (!changed.wait_for(lock, kInterruptPeriod, ready)) {
    lock.unlock();
    CheckInterrupt();
    lock.lock();
  }
}

// Holds one of the places that `places` counts. The wait for it is open to interrupts.
class Permit {
 public:
  explicit Permit(std::counting_semaphore<>& places) : places_(places) {
    while (!places.try_acquire_for(kInterruptPeriod)) CheckInterrupt();
  }
  ~Permit() { places_.release(); }
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;

 private:
  std::counting_semaphore<>& places_;
};

}  // namespace shardkeep
