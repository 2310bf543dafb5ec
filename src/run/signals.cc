#include "run/signals.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <string_view>

#include "base/error.h"
#include "base/forks.h"

namespace shardkeep {
namespace {

struct Caught {
  std::atomic<uint64_t> count = 0;
  // Written only while our handler is not installed.
  struct sigaction earlier {};
  bool calls_earlier = false;
  pid_t owner = 0;
  int watches = 0;
};

std::array<Caught, NSIG> caught;
std::atomic<uint64_t> answered_terminations = 0;

struct Installing {
  std::mutex mutex;
};

void OnSignal(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  Caught& signal = caught[number];
  if (getpid() != signal.owner) {
    // This is a forked child, such as a data loader's worker. Its parent must be able to end it.
    std::signal(number, SIG_DFL);
    std::raise(number);
  } else {
    ++signal.count;
    if (signal.calls_earlier && (signal.earlier.sa_flags & SA_SIGINFO) != 0) {
      signal.earlier.sa_sigaction(number, info, context);
    } else if (signal.calls_earlier) {
      signal.earlier.sa_handler(number);
    }
  }
  errno = saved_errno;
}

bool BelongsToJax(const struct sigaction& action) {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(action.sa_handler), &library) != 0 &&
         library.dli_fname != nullptr &&
         std::string_view(library.dli_fname).find("/jaxlib/") != std::string_view::npos;
}

bool Install(int number) {
  if (number <= 0 || number >= NSIG) return false;
  Caught& signal = caught[number];
  struct sigaction action {};
  if (sigaction(number, nullptr, &action) != 0) return false;
  if (action.sa_sigaction != OnSignal) {
    signal.earlier = action;
    signal.calls_earlier = BelongsToJax(action);
  }
  if (signal.owner != getpid()) {
    signal.owner = getpid();
    signal.watches = 0;  // Those of a forked child's parent never end here.
  }
  action = {};
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  if (sigaction(number, &action, nullptr) != 0) return false;
  if (signal.watches++ == 0 && number == SIGTERM) SignalWatch::AnswerTerminations();
  return true;
}

}  // namespace

SignalWatch::SignalWatch(std::vector<int> signals) {
  std::ranges::sort(signals);
  signals.erase(std::unique(signals.begin(), signals.end()), signals.end());
  std::unique_lock lock(OnePerProcess<Installing>().mutex);
  for (const int number : signals) {
    const uint64_t before = number > 0 && number < NSIG ? caught[number].count.load() : 0;
    if (!Install(number)) {
      lock.unlock();
      Release();
      Fail(ErrorCode::kInvalid, "signal {} cannot be caught", number);
    }
    signals_.push_back(number);
    count_at_start_ += before;
  }
}

SignalWatch::~SignalWatch() { Release(); }

void SignalWatch::Release() {
  const std::lock_guard lock(OnePerProcess<Installing>().mutex);
  for (const int number : signals_) {
    struct sigaction current {};
    // A handler that was installed after ours stays.
    if (--caught[number].watches == 0 && sigaction(number, nullptr, &current) == 0 &&
        current.sa_sigaction == OnSignal) {
      sigaction(number, &caught[number].earlier, nullptr);
    }
  }
}

uint64_t SignalWatch::count() const {
  uint64_t total = 0;
  for (const int number : signals_) total += caught[number].count;
  return total - count_at_start_;
}

uint64_t SignalWatch::unanswered_terminations() const {
  if (!std::ranges::binary_search(signals_, SIGTERM)) return 0;
  const uint64_t answered = answered_terminations;
  return caught[SIGTERM].count - answered;
}

void SignalWatch::AnswerTerminations() { answered_terminations = caught[SIGTERM].count.load(); }

void Terminate() {
  std::signal(SIGTERM, SIG_DFL);
  std::raise(SIGTERM);
  // The first process of a container ignores a signal that it has no handler for, so exit by hand.
  _exit(128 + SIGTERM);
}

}  // namespace shardkeep
