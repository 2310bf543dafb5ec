// How the processes of a job hand each other bytes directly, past the coordinator, which is far too
// slow for arrays. A process offers named, read-only files through Listen, and others fetch ranges
// of them. Callers fetch through Peers (peers.h), and tests put a network in memory in its place.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "store/store.h"

namespace shardkeep {

// The most that one request may ask for. It bounds the time for which a request holds a thread.
inline constexpr uint64_t kMaxPeerRequestBytes = 64 * kMiB;

// A file that a process offers.
struct OfferedFile {
  uint64_t size = 0;
  std::shared_ptr<FileReader> reader;  // Null if it is not ready yet, and worth asking for again.
};

OfferedFile OfferText(std::shared_ptr<const std::string> text);

// Looks a name up, on any thread. It throws kNotFound for a name that it does not offer.
using Offers = std::function<OfferedFile(const std::string& name)>;

// Answers requests for as long as it lives.
class Listener {
 public:
  virtual ~Listener() = default;
  // What the other processes give as PeerRequest::address.
  virtual std::string address() const = 0;
};

struct PeerRequest {
  struct Range {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  std::string address;
  std::string secret;
  std::string name;
  std::optional<Range> range;  // Nothing for the whole file.
  // Is told how many bytes are coming, and gives the memory that they fill in turn.
  std::function<std::span<const MutableBytes>(uint64_t size)> place;
};

// Thread-safe.
class Network {
 public:
  virtual ~Network() = default;

  // Only a request that has `secret` reaches `offers`. kPeer if this process cannot listen.
  virtual std::unique_ptr<Listener> Listen(const std::string& secret, Offers offers) = 0;

  // False if the file is not ready yet. kNotFound if the peer does not offer it, and kCorrupt if it
  // is too short. kPeer if the peer is gone, or has been silent for `patience_s`.
  [[nodiscard]] virtual bool Fetch(const PeerRequest& request) = 0;

  virtual double patience_s() const = 0;
};

// Far longer than a busy peer takes to answer, and short beside what a restart costs.
inline constexpr double kDefaultPeerPatienceSeconds = 10;

struct NetworkOptions {
  // The coordinator's "host:port". A process listens only on the address by which it reaches that.
  std::string coordinator = "127.0.0.1:1";
  std::string own_address;  // In place of that address, unless it is empty.
  double patience_s = kDefaultPeerPatienceSeconds;
};

// The real network: HTTP/1.1 range requests, with the secret as a bearer token.
std::shared_ptr<Network> HttpNetwork(NetworkOptions options);

}  // namespace shardkeep
