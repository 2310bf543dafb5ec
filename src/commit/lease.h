// Lets writers on any hosts do something short one at a time. ModelCommit takes a Lease before it
// publishes a model, and destroying the Lease gives it back. lease.cc has the protocol.

#pragma once

#include <functional>
#include <string>

#include "store/location.h"

namespace shardkeep {

class Lease {
 public:
  // Makes sure that the writer with this id can change nothing any more.
  using Stop = std::function<void(const std::string& id)>;

  // `id` is the text of a WriterId that outlives this.
  Lease(Location folder, std::string id, Stop stop);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  // Waits for the writer before. One that has died, or has had two minutes on another host, is
  // stopped and loses the lease. Does nothing if it has been called already.
  void Take();

  // False once another writer has taken the lease away.
  bool IsHeld() const;

 private:
  bool HasOthers(double waited_s) const;
  bool TryToTake();

  Location folder_;
  std::string id_;
  Stop stop_;
  bool is_asked_ = false;
};

}  // namespace shardkeep
