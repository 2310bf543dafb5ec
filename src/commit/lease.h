// Lets writers on any hosts do something short one at a time. They take a Lease before they write
// files whose names are not their own, as a model's are. Destroying the Lease gives it back.
// lease.cc has the protocol.

#pragma once

#include <functional>
#include <memory>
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

// The folder of the lease on `destination`, which lies beside it.
Location LeaseLocation(const Location& destination);

// Takes the lease that a save in place holds while it copies files with fixed names into
// `destination`, and until it has committed. A holder that is stopped loses its claim.
std::unique_ptr<Lease> TakeLeaseOnFixedNames(const Location& destination, const std::string& id);

}  // namespace shardkeep
