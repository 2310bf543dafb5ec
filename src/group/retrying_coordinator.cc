#include "group/retrying_coordinator.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"

namespace shardkeep {
namespace {

// Long enough for a connection to be made again, and short enough that a coordinator which has shut
// down is soon reported.
constexpr double kLongestOutageSeconds = 5;
// Each pause is twice the last, which makes about seven requests in that time.
constexpr double kFirstRetrySeconds = 0.05;

template <typename Request>
auto Retried(double patience_s, const Request& request) {
  const Stopwatch trying;
  for (double pause_s = kFirstRetrySeconds;; pause_s *= 2) {
    try {
      return request();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kPeer || trying.Seconds() >= patience_s) throw;
    }
    Clock::System().Sleep(std::min(pause_s, patience_s - trying.Seconds()));
  }
}

}  // namespace

RetryingCoordinator::RetryingCoordinator(Coordinator& inner, double timeout_s)
    : inner_(inner), patience_s_(std::min(timeout_s, kLongestOutageSeconds)) {}

void RetryingCoordinator::Put(const std::string& key, const std::string& value) {
  Retried(patience_s_, [&] { inner_.Put(key, value); });
}

std::optional<std::string> RetryingCoordinator::Get(const std::string& key,
                                                    std::chrono::milliseconds timeout) {
  return Retried(patience_s_, [&] { return inner_.Get(key, timeout); });
}

std::map<std::string, std::string> RetryingCoordinator::GetAll(const std::string& directory) {
  return Retried(patience_s_, [&] { return inner_.GetAll(directory); });
}

void RetryingCoordinator::Remove(const std::string& key) {
  Retried(patience_s_, [&] { inner_.Remove(key); });
}

}  // namespace shardkeep
