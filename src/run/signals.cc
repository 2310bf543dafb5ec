#include "run/signals.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/forks.h"
#include "base/platform.h"

namespace shardkeep {
namespace {

struct Caught {
  std::atomic<uint64_t> count = 0;
  // Written only while our handler is not installed.
  struct sigaction earlier {};
  bool earlier_is_of_jax = false;
  pid_t owner = 0;
  int watches = 0;
};

std::array<Caught, NSIG> caught;
std::atomic<uint64_t> answered_terminations = 0;
std::atomic<int> last_caught = 0;

// What a process tells its forked children, in memory that it shares with them.
struct SignalBoard {
  struct Entry {
    std::atomic<bool> is_watched = false;
    std::atomic<bool> is_unsaved = false;  // It has come, and no durable save has followed.
    std::atomic<bool> sent_it_itself = false;
    std::atomic<int64_t> arrival_ms = 0;
  };

  pid_t owner = getpid();
  std::array<Entry, NSIG> signals;
};
std::atomic<SignalBoard*> signal_board = nullptr;

// In a forked child: whether it has put a signal off. A timer then repeats SIGTERM.
std::atomic<bool> was_spared = false;

// A scheduler may signal the processes one by one, so a child waits this long for its parent to get
// the signal too. The wait is short if the parent sent it, which mostly means to end the child.
constexpr int64_t kWaitForParentMs = 1000;
constexpr int64_t kWaitForSendingParentMs = 100;
// Signals that are this close together are one notice.
constexpr int64_t kSameNoticeMs = 2000;

struct Installing {
  std::mutex mutex;
};

// The functions from here to OnSignal run in a signal handler.

int64_t MonotonicMs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void CallEarlierHandler(int number, siginfo_t* info, void* context) {
  const struct sigaction& earlier = caught[number].earlier;
  if (earlier.sa_handler == SIG_IGN) return;
  (earlier.sa_flags & SA_SIGINFO) != 0 ? earlier.sa_sigaction(number, info, context)
                                       : earlier.sa_handler(number);
}

bool ParentGotItToo(const SignalBoard& board, int number, pid_t sender) {
  const SignalBoard::Entry& parent = board.signals[number];
  const bool is_from_parent = sender == board.owner;
  const int64_t start_ms = MonotonicMs();
  while (MonotonicMs() - start_ms < (is_from_parent ? kWaitForSendingParentMs : kWaitForParentMs)) {
    const bool is_recent = start_ms - parent.arrival_ms < kSameNoticeMs;
    if (is_from_parent ? is_recent && parent.is_unsaved && parent.sent_it_itself && !was_spared
                       : is_recent || parent.is_unsaved) {
      return true;
    }
    const timespec pause{0, 2'000'000};
    nanosleep(&pause, nullptr);
  }
  return false;
}

void OnSignalInChild(int number, siginfo_t* info, void* context) {
  if (caught[number].earlier.sa_handler != SIG_DFL && !caught[number].earlier_is_of_jax) {
    return CallEarlierHandler(number, info, context);
  }
  const SignalBoard& board = *signal_board;
  if (board.signals[number].is_watched && (kill(board.owner, 0) == 0 || errno != ESRCH)) {
    if (info->si_code == SI_TIMER) return;
    if (ParentGotItToo(board, number, info->si_pid)) {
      was_spared = true;
      if (number == SIGTERM) StartSignalTimer();
      return;
    }
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void OnSignal(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  Caught& signal = caught[number];
  if (getpid() != signal.owner) {
    OnSignalInChild(number, info, context);
  } else {
    SignalBoard::Entry& told = signal_board.load()->signals[number];
    told.sent_it_itself = info->si_pid == getpid();
    told.arrival_ms = MonotonicMs();
    told.is_unsaved = true;
    last_caught = number;
    ++signal.count;
    if (signal.earlier_is_of_jax) CallEarlierHandler(number, info, context);
  }
  errno = saved_errno;
}

bool SetOurHandler(int number) {
  struct sigaction action {};
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  return sigaction(number, &action, nullptr) == 0;
}

void ProtectThisChild() {
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction current {};
    if (sigaction(number, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) continue;
    caught[number].earlier = current;
    caught[number].earlier_is_of_jax = false;
    SetOurHandler(number);
  }
  MakeSignalTimer(SIGTERM);
  was_spared = false;
}

// Gives this process a board of its own, unless it has one. The caller holds the mutex.
void SetUpSignalBoard() {
  const SignalBoard* inherited = signal_board;
  if (inherited != nullptr && inherited->owner == getpid()) return;
  void* memory =
      mmap(nullptr, sizeof(SignalBoard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  signal_board = new (memory) SignalBoard;
  if (inherited == nullptr) pthread_atfork(nullptr, nullptr, ProtectThisChild);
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
    signal.earlier_is_of_jax = BelongsToJax(action);
  }
  if (signal.owner != getpid()) {
    signal.owner = getpid();
    signal.watches = 0;  // Those of a forked child's parent never end here.
  }
  if (!SetOurHandler(number)) return false;
  signal_board.load()->signals[number].is_watched = true;
  if (signal.watches++ == 0 && number == SIGTERM) SignalWatch::AnswerTerminations();
  return true;
}

}  // namespace

SignalWatch::SignalWatch(std::vector<int> signals) {
  std::ranges::sort(signals);
  signals.erase(std::unique(signals.begin(), signals.end()), signals.end());
  std::unique_lock lock(OnePerProcess<Installing>().mutex);
  SetUpSignalBoard();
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
    if (--caught[number].watches > 0) continue;
    SignalBoard::Entry& told = signal_board.load()->signals[number];
    told.is_watched = told.is_unsaved = false;
    struct sigaction current {};
    // A handler that was installed after ours stays.
    if (sigaction(number, nullptr, &current) == 0 && current.sa_sigaction == OnSignal) {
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

int SignalWatch::last_signal() { return last_caught; }

void SignalWatch::NoteSaved() {
  SignalBoard* board = signal_board;
  if (board == nullptr || board->owner != getpid()) return;
  for (SignalBoard::Entry& told : board->signals) told.is_unsaved = false;
}

void ProtectForkedChildren() {
  const std::lock_guard lock(OnePerProcess<Installing>().mutex);
  SetUpSignalBoard();
}

std::string SignalName(int number) {
  using Named = std::pair<int, const char*>;
  constexpr auto kNames = std::to_array<Named>({{SIGTERM, "SIGTERM"},
                                                {SIGUSR1, "SIGUSR1"},
                                                {SIGUSR2, "SIGUSR2"},
                                                {SIGINT, "SIGINT"},
                                                {SIGHUP, "SIGHUP"},
                                                {SIGQUIT, "SIGQUIT"},
                                                {SIGALRM, "SIGALRM"},
                                                {SIGXCPU, "SIGXCPU"},
                                                {SIGURG, "SIGURG"},
                                                {SIGCONT, "SIGCONT"}});
  const auto* named = std::ranges::find(kNames, number, &Named::first);
  return named != kNames.end() ? named->second : fmt::format("signal {}", number);
}

void Terminate() {
  std::signal(SIGTERM, SIG_DFL);
  std::raise(SIGTERM);
  // The first process of a container ignores a signal that it has no handler for, so exit by hand.
  _exit(128 + SIGTERM);
}

}  // namespace shardkeep
