#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "group/coordinator.h"

namespace shardkeep {

// What one process has asked of the coordinator. A wait that times out is not counted, since the
// number of those depends only on how long it takes.
struct Traffic {
  uint64_t calls = 0;
  uint64_t bytes = 0;  // Keys and values, both ways.
};

// A coordination service in memory, for processes that are threads.
class Board {
 public:
  // A Get that waits at all waits for `least_wait`, since thousands of threads that poll would
  // leave a small machine no time for their work.
  explicit Board(int processes, std::chrono::milliseconds least_wait = {})
      : traffic_(processes), least_wait_(least_wait) {}

  // It must not outlive the board.
  std::shared_ptr<Coordinator> Connect(int rank);

  // Once the processes have ended.
  std::vector<std::string> Keys() const;
  const std::vector<Traffic>& traffic() const { return traffic_; }

 private:
  class Client;

  std::mutex mutex_;
  std::map<std::string, std::string> values_;
  std::multimap<std::string, std::condition_variable*> waiters_;
  std::vector<Traffic> traffic_;
  std::chrono::milliseconds least_wait_;
};

}  // namespace shardkeep
