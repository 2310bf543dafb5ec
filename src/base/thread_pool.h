// Threads for the work of one operation. Use ParallelFor when the number of tasks is known in
// advance, and a ThreadPool when tasks arrive over time.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace shardkeep {

// How many threads suit work that is bound by the processor or by memory.
int ComputeThreads();

// Runs the tasks of one operation, in order, on threads that start as they are needed.
// No thread outlives its operation, so a forked child never needs a pool of its parent's.
//
// The first task to throw stops the pool: queued tasks are dropped, and running ones see
// CheckInterrupt() throw. Destroying the pool does the same and waits for them.
class ThreadPool {
 public:
  explicit ThreadPool(int max_threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Thread-safe.
  void Submit(std::function<void()> task);

  // Waits for every task, open to interrupts, and rethrows the first failure.
  void Wait();

 private:
  void Work();

  const size_t max_threads_;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable drained_;
  std::deque<std::function<void()>> queue_;
  size_t running_ = 0;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

// Calls `body(index, worker)` for each index below `count`, starting them in order, and waits.
// No two calls with the same `worker` (below `threads`) overlap, so it can index scratch space.
void ParallelFor(size_t count, int threads, const std::function<void(size_t, int)>& body);

}  // namespace shardkeep
