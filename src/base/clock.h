// The time of day, elapsed time and sleeping, behind a class that tests can replace, and the forms
// in which times are shown.

#pragma once

#include <cstdint>
#include <string>

namespace shardkeep {

inline constexpr int64_t kNanosPerSecond = 1'000'000'000;

// The time as protocols see it. They get theirs from Store::clock(), since they compare it with the
// times of files; so a test that passes a store in can let hours go by at once. This class is the
// machine's own clock. Thread-safe.
class Clock {
 public:
  static Clock& System();
  virtual ~Clock() = default;

  // The time of day, in nanoseconds since 1970.
  virtual int64_t UnixNanos() const;
  // For lengths of time: it never steps back.
  virtual double SteadySeconds() const;
  // Open to interrupts.
  virtual void Sleep(double seconds);
};

class Stopwatch {
 public:
  Stopwatch() : Stopwatch(Clock::System()) {}
  explicit Stopwatch(const Clock& clock) : clock_(&clock), start_s_(clock.SteadySeconds()) {}

  double Seconds() const { return clock_->SteadySeconds() - start_s_; }

 private:
  const Clock* clock_;
  double start_s_;
};

// "2026-01-31 17:05:00 UTC", or "" for 0.
std::string TimeText(int64_t unix_ns);
// "2026-01-31T17:05:00Z".
std::string IsoTime(int64_t unix_ns);

}  // namespace shardkeep
