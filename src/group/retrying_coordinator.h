// Keeps a short outage of the coordinator from failing a round. Every request of a Coordinator may
// be made twice with no harm, so one that fails is simply made again.

#pragma once

#include "group/coordinator.h"

namespace shardkeep {

// Throws kPeer only once a request has kept failing for a few seconds, or for `timeout_s` if that
// is less. Open to interrupts meanwhile.
class RetryingCoordinator final : public Coordinator {
 public:
  RetryingCoordinator(Coordinator& inner, double timeout_s);

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }

  void Put(const std::string& key, const std::string& value) override;
  std::optional<std::string> Get(const std::string& key,
                                 std::chrono::milliseconds timeout) override;
  std::map<std::string, std::string> GetAll(const std::string& directory) override;
  void Remove(const std::string& key) override;

 private:
  Coordinator& inner_;
  double patience_s_;
};

}  // namespace shardkeep
