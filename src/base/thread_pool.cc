#include "base/thread_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/platform.h"

namespace shardkeep {

int ComputeThreads() {
  // More than this many threads already saturate the memory bus.
  constexpr int kMost = 16;
  return std::min(AllowedCores(), kMost);
}

ThreadPool::ThreadPool(int max_threads) : max_threads_(std::max(max_threads, 1)) {}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  queue_.push_back(std::move(task));
  if (threads_.size() < std::min(max_threads_, running_ + queue_.size())) {
    threads_.emplace_back([this] { Work(); });
  }
  work_arrived_.notify_one();
}

void ThreadPool::Wait() {
  std::unique_lock lock(mutex_);
  WaitUntil(drained_, lock, [this] { return running_ == 0 && queue_.empty(); });
  if (failure_) std::rethrow_exception(failure_);
}

void ThreadPool::Work() {
  const InterruptScope scope([this] {
    if (stopped_) Fail(ErrorCode::kCancelled, "the operation was stopped");
  });
  std::unique_lock lock(mutex_);
  for (;;) {
    work_arrived_.wait(lock, [this] { return stopped_ || !queue_.empty(); });
    if (stopped_) return;
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    task = nullptr;
    lock.lock();
    --running_;
    if (failure && !failure_) {
      failure_ = failure;
      stopped_ = true;
      queue_.clear();
    }
    if (running_ == 0 && queue_.empty()) drained_.notify_all();
  }
}

void ParallelFor(size_t count, int threads, const std::function<void(size_t, int)>& body) {
  std::atomic<size_t> next = 0;
  const auto work = [&](int worker) {
    for (size_t index = next++; index < count; index = next++) {
      CheckInterrupt();
      body(index, worker);
    }
  };
  const int workers = static_cast<int>(std::min<size_t>(count, std::max(threads, 1)));
  if (workers <= 1) return work(0);
  ThreadPool pool(workers);
  for (int worker = 0; worker < workers; ++worker) pool.Submit([&work, worker] { work(worker); });
  pool.Wait();
}

}  // namespace shardkeep
