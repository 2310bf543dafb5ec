// Fetches shares of a local step from other hosts into this host's folder, at a bounded rate. Every
// byte is checked as it arrives, so a copy that counts is a good one.

#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/clock.h"
#include "peer/peers.h"
#include "tier/local_folder.h"

namespace shardkeep {

// A share to fetch, and the addresses of the processes that offer it.
struct CopyOrder {
  int share = 0;
  std::vector<std::string> from;
};

class Copier {
 public:
  // `folder` and `peers` outlive it.
  Copier(const LocalFolder& folder, Peers& peers, double bytes_per_s);

  // Of the save `id`. Throws what went wrong at the last address, if none would do.
  void Copy(int64_t step, const std::string& id, const CopyOrder& order);

 private:
  void CopyFrom(const std::string& address, int64_t step, const std::string& id, int rank);
  void Pace(uint64_t bytes);

  const LocalFolder& folder_;
  Peers& peers_;
  double bytes_per_s_;
  Stopwatch since_start_;
  std::atomic<uint64_t> begun_bytes_ = 0;
  std::vector<Buffer> spaces_;  // One for each thread.
};

}  // namespace shardkeep
