// How long work tells of its progress. A tool calls a Progress, which may draw a bar. A save or a
// load counts in a ProgressMeter, which whoever waits for it reads from time to time.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

namespace shardkeep {

// Hears how many bytes of some work are done, on any thread but never on two at once. May be empty.
using Progress = std::function<void(std::string_view work, uint64_t done, uint64_t total)>;

struct ProgressMeter {
  std::atomic<uint64_t> done = 0;  // In bytes.
  std::atomic<uint64_t> total = 0;

  // For a tool to report to. The meter must outlive the result.
  Progress AsProgress() {
    return [this](std::string_view /*work*/, uint64_t done_bytes, uint64_t total_bytes) {
      total = total_bytes;
      done = done_bytes;
    };
  }
};

}  // namespace shardkeep
