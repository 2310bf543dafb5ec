#include "commit/pending.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"

namespace shardkeep {
namespace {

// A bound on the threads and memory of a program that starts saves faster than they finish.
constexpr size_t kMaxPendingSaves = 4;
// Two saves that each stage more than this never overlap, so there is one large copy at a time.
constexpr uint64_t kMuchStagingBytes = 16 * kMiB;

bool IsWithin(const std::string& inner, const std::string& outer) {
  return (inner + "/").starts_with(outer + "/");
}

}  // namespace

struct PendingList {
  // A forked child has its own, since no thread of it would finish its parent's saves.
  static PendingList& Get() { return OnePerProcess<PendingList>(); }

  template <typename Predicate>
  void WaitWhileAny(Predicate blocks) {
    std::unique_lock lock(mutex);
    WaitUntil(changed, lock, [&] {
      return std::ranges::none_of(running, [&](const std::shared_ptr<PendingSave>& save) {
        return blocks(save->url_, save->staging_bytes_);
      });
    });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::shared_ptr<PendingSave>> running;
  std::vector<std::pair<std::exception_ptr, std::string>> unreported;
};

std::shared_ptr<PendingSave> PendingSave::Start(const Location& destination, uint64_t staging_bytes,
                                                std::function<SaveStats()> finish) {
  auto pending = std::make_shared<PendingSave>();
  pending->url_ = destination.Url();
  pending->staging_bytes_ = staging_bytes;
  pending->finish_ = std::move(finish);
  PendingList& list = PendingList::Get();
  const std::lock_guard lock(list.mutex);
  list.running.reserve(list.running.size() + 1);
  std::thread([pending] { pending->Run(); }).detach();
  list.running.push_back(pending);
  return pending;
}

void PendingSave::Run() noexcept {
  SaveStats stats;
  std::exception_ptr failure;
  std::string message;
  try {
    stats = finish_();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    message = error.what();
  }
  finish_ = nullptr;

  PendingList& list = PendingList::Get();
  std::unique_lock lock(list.mutex);
  const bool is_news = failure && !expects_failure_;
  if (is_news) list.unreported.emplace_back(failure, message);
  if (is_news && waiters_ == 0) {
    lock.unlock();
    Log(LogLevel::kError, "a background save failed: " + message);
    lock.lock();
  }
  stats_ = stats;
  failure_ = failure;
  done_ = true;
  list.changed.notify_all();
  std::erase_if(list.running, [this](const auto& save) { return save.get() == this; });
}

SaveStats PendingSave::Wait() {
  PendingList& list = PendingList::Get();
  std::unique_lock lock(list.mutex);
  if (!done_ && inherited()) {
    Fail(ErrorCode::kInvalid, "this process was forked from the one that is saving. Wait there.");
  }
  ++waiters_;
  try {
    WaitUntil(list.changed, lock, [this] { return done_; });
  } catch (...) {
    lock.lock();
    --waiters_;
    throw;
  }
  if (!failure_) return stats_;
  std::erase_if(list.unreported, [this](const auto& entry) { return entry.first == failure_; });
  std::rethrow_exception(failure_);
}

bool PendingSave::WaitUntilDone(double timeout_s) const {
  const Stopwatch waited;
  PendingList& list = PendingList::Get();
  std::unique_lock lock(list.mutex);
  WaitUntil(list.changed, lock,
            [&] { return done_ || inherited() || waited.Seconds() >= timeout_s; });
  return done_ || inherited();
}

void PendingSave::ExpectFailure() {
  const std::lock_guard lock(PendingList::Get().mutex);
  expects_failure_ = true;
}

bool PendingSave::failed() const {
  const std::lock_guard lock(PendingList::Get().mutex);
  return done_ ? failure_ != nullptr : inherited();
}

bool PendingSave::done() const {
  const std::lock_guard lock(PendingList::Get().mutex);
  return done_ || inherited();
}

void WaitForRoom(const Location& destination, uint64_t staging_bytes) {
  const std::string own_url = destination.Url();
  PendingList& list = PendingList::Get();
  list.WaitWhileAny([&](const std::string& url, uint64_t bytes) {
    return url == own_url || list.running.size() >= kMaxPendingSaves ||
           std::min(bytes, staging_bytes) > kMuchStagingBytes;
  });
}

void WaitForSavesAt(const Location& location) {
  const std::string own_url = location.Url();
  PendingList::Get().WaitWhileAny([&](const std::string& url, uint64_t /*bytes*/) {
    return IsWithin(url, own_url) || IsWithin(own_url, url);
  });
}

void FinishPendingSaves() {
  PendingList& list = PendingList::Get();
  list.WaitWhileAny([](const std::string& /*url*/, uint64_t /*bytes*/) { return true; });
  std::unique_lock lock(list.mutex);
  const auto unreported = std::exchange(list.unreported, {});
  lock.unlock();
  for (const auto& [failure, message] : unreported) {
    Log(LogLevel::kError, "a checkpoint was NOT saved, and nothing waited for it: " + message);
  }
}

}  // namespace shardkeep
