#include "base/clock.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <thread>

#include "base/interrupt.h"

namespace shardkeep {
namespace {

using Seconds = std::chrono::duration<double>;

// Never destroyed, since a save may outlast `main`, and made with no lock that a fork could copy.
union SystemClock {
  constexpr SystemClock() : clock() {}
  ~SystemClock() {}  // NOLINT(modernize-use-equals-default): that would be a deleted one.

  Clock clock;
};
constinit SystemClock system_clock;

std::string FormatTime(int64_t unix_ns, const char* format) {
  const std::time_t seconds = unix_ns / kNanosPerSecond;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

}  // namespace

Clock& Clock::System() { return system_clock.clock; }

int64_t Clock::UnixNanos() const {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

double Clock::SteadySeconds() const {
  return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Clock::Sleep(double seconds) {
  for (const Stopwatch slept(*this); slept.Seconds() < seconds; CheckInterrupt()) {
    std::this_thread::sleep_for(
        std::min<Seconds>(Seconds(seconds - slept.Seconds()), kInterruptPeriod));
  }
}

std::string TimeText(int64_t unix_ns) {
  return unix_ns == 0 ? "" : FormatTime(unix_ns, "%Y-%m-%d %H:%M:%S UTC");
}

std::string IsoTime(int64_t unix_ns) { return FormatTime(unix_ns, "%Y-%m-%dT%H:%M:%SZ"); }

}  // namespace shardkeep
