// The pieces that this process owns (see share_plan.h), from when it has read them until all their
// readers have taken them. It reads ahead in the order in which they are wanted, as far as its
// memory allows, so the processes move through the checkpoint at the pace of the slowest.
//
// All processes read in the same order, so the piece that is wanted first is also the first that
// its owner reads, and always finds room. A reader that holds the others up is asked whether it is
// still reading, and is left behind if it is not, or if that lasts too long. It then reads the
// storage.

#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/thread_pool.h"
#include "peer/network.h"
#include "together/share_plan.h"

namespace shardkeep {

class PieceCache {
 public:
  struct Owned {
    FileRange range;
    std::vector<int> readers;
  };
  struct Options {
    std::function<void(const FileRange&, MutableBytes)> read;  // From the storage.
    int reads_at_once = 1;
    std::function<bool(int rank)> is_reading;
    double longest_stall_s = 0;
  };

  // Starts to read `pieces`, in that order.
  PieceCache(std::vector<Owned> pieces, Options options);

  // The piece that starts there, followed by its CRC-32C. It waits a moment for one that is not
  // ready. kNotFound if it could not be read, or if `rank` has had it or has been left behind.
  // The result must not outlive the cache. Thread-safe.
  OfferedFile Take(uint32_t file, uint64_t offset, int rank);

  // Waits until every piece has been taken, or its readers have been left behind.
  void Drain() { dispatcher_.Wait(); }

 private:
  class Memory;
  struct Entry : Owned {
    bool is_ready = false;
    std::shared_ptr<Memory> memory;
  };
  using Lock = std::unique_lock<std::recursive_mutex>;

  uint64_t CostOf(const FileRange& range) const;
  void Dispatch();
  void WaitForReaders(Lock& lock, const std::function<bool()>& is_enough);
  void LeaveBehind(const std::vector<int>& ranks);
  void Load(Entry& entry);
  void FreeIfTaken(Entry& entry);

  Options options_;
  uint64_t largest_bytes_ = 0;
  uint64_t capacity_bytes_ = 0;
  std::recursive_mutex mutex_;  // A Memory takes it as it goes, which may be while it is held.
  std::condition_variable_any changed_;
  uint64_t used_bytes_ = 0;
  std::vector<Buffer> idle_;
  Stopwatch since_progress_;
  std::vector<Entry> entries_;
  std::map<std::pair<uint32_t, uint64_t>, size_t> by_start_;
  size_t oldest_ = 0;  // No entry before it has readers left.
  ThreadPool loaders_;
  ThreadPool dispatcher_{1};  // Last, so that it stops first.
};

}  // namespace shardkeep
