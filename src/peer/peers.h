// The other processes of a job, as one operation reads from them. It remembers those that have been
// silent, so that each costs one wait and not one for every read.

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "peer/network.h"

namespace shardkeep {

inline constexpr size_t kPeerSecretDigits = 32;

// A new secret for Network::Listen, which the caller shares through the coordinator.
std::string NewPeerSecret();

// Bytes [offset, offset + size) of what `parts` hold, laid end to end.
std::vector<MutableBytes> SliceOf(std::span<const MutableBytes> parts, uint64_t offset,
                                  uint64_t size);
uint64_t TotalSize(std::span<const MutableBytes> parts);

// Methods are thread-safe, wait for a file that is not ready yet, and throw as Network::Fetch does.
class Peers {
 public:
  Peers(std::shared_ptr<Network> network, std::string secret);

  // Fills `parts` in turn from `offset`, in as many requests as that takes.
  void Read(const std::string& address, const std::string& name, uint64_t offset,
            std::span<const MutableBytes> parts);
  // A whole file of at most kMaxPeerRequestBytes.
  std::string Get(const std::string& address, const std::string& name);

  bool IsSilent(const std::string& address) const;
  // What became of the first peer that was given up, or nothing if none was.
  std::string first_failure() const;

 private:
  void Fetch(PeerRequest request);

  std::shared_ptr<Network> network_;
  std::string secret_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> silent_;  // Why, by address.
  std::string first_failure_;
  size_t timeouts_ = 0;
  Stopwatch since_success_;
};

}  // namespace shardkeep
