#pragma once

#include <chrono>
#include <cstdint>

namespace shardkeep {

inline constexpr int64_t kNanosPerSecond = 1'000'000'000;

// The time of day, in nanoseconds since 1970.
inline int64_t UnixNanos() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Stopwatch {
 public:
  double Seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace shardkeep
