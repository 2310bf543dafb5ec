// A lock made of one file, for a change that takes several store operations. ModelCommit takes it
// before it publishes a model, and destroying the Lease gives it back.

#pragma once

#include <string>

#include "store/location.h"

namespace shardkeep {

// Lets writers on any hosts do something short one at a time. Whoever made `file` has the lease.
class Lease {
 public:
  // `id` is the text of a WriterId that outlives this.
  Lease(Location file, std::string id);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  // Waits for the writer before, unless that has died or has had two minutes on another host.
  // Does nothing if it has been called already.
  void Take();

 private:
  Location file_;
  std::string id_;
  bool is_asked_ = false;
};

}  // namespace shardkeep
