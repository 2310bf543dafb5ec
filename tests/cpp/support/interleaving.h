// Runs several hosts against one store, one at a time, and changes between them at operations that
// a seed picks. A test adds each host's program, calls Run, and then looks at the store.

#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "support/faulty_store.h"

namespace shardkeep {

class Interleaving {
 public:
  using Program = std::function<void(const std::shared_ptr<Store>& store)>;

  Interleaving(std::shared_ptr<Store> store, uint64_t seed);
  ~Interleaving();

  // The program must not throw. Its sleeps take no time, and let another host run.
  void Add(Program program, HostView view = {}, FaultPlan plan = {});

  // Returns once every program has ended.
  void Run();

 private:
  class HostClock;
  struct Host {
    Program program;
    std::unique_ptr<HostClock> clock;
    std::shared_ptr<Store> store;
    bool has_ended = false;
  };

  void Pause(size_t host, bool gives_way);
  void ChooseNext();

  std::shared_ptr<Store> store_;
  std::vector<Host> hosts_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::mt19937_64 random_;
  uint64_t mean_stretch_;  // How many operations a host makes in a row, on average.
  size_t running_ = 0;
};

}  // namespace shardkeep
