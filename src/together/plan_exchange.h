// How processes that load together find one another. Unlike a round of a Group it cannot fail and
// never waits long: a process that is late, or cannot be reached, reads the storage by itself.
//
//   1. Process 0 listens, and puts its address and a new secret into the coordinator.
//   2. Each of the others listens too, and puts there its address and the ranges that it wants.
//   3. Process 0 collects those that come within the network's patience, and makes the plans.
//   4. Each process fetches its plan from process 0 directly, since plans can be large.

#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "group/group.h"
#include "peer/peers.h"
#include "together/share_plan.h"

namespace shardkeep {

// One process's invitation to one load together. It is used up by a PlanExchange, or by Decline.
struct Invitation {
  Group group;
  std::string name;  // Tells the loads of one group apart. It is the same on every process.
  std::shared_ptr<Network> network;
  bool insists = false;  // Share however little that saves.
  bool is_used = false;

  // Tells the others not to wait for this process, unless it has been used. Never throws.
  void Decline() noexcept;
};

class PlanExchange {
 public:
  // Steps 1 to 4. `offers` answers the peers from then on. The plan is empty if anything fails.
  PlanExchange(Invitation& invitation, const std::string& checkpoint,
               const std::vector<FileRange>& wants, Offers offers);

  const SharePlan& plan() const { return plan_; }
  // Only if the plan has pieces.
  Peers& peers() { return *peers_; }

  // On process 0, waits a while for those that have yet to fetch their plans.
  void AwaitPlanFetches();
  // No call of `offers` is running on return.
  void StopListening() { listener_.reset(); }

 private:
  void Listen(const std::string& secret);
  void Lead(const std::string& checkpoint, const std::vector<FileRange>& wants);
  void Follow(const std::string& checkpoint, const std::vector<FileRange>& wants);
  std::map<int, std::string> CollectWants();
  OfferedFile OfferPlan(int rank);

  Invitation invitation_;
  Offers offers_;
  SharePlan plan_;
  std::unique_ptr<Peers> peers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Stopwatch> since_planning_;
  std::map<int, std::shared_ptr<const std::string>> unfetched_;
  std::unique_ptr<Listener> listener_;  // Last, so that it stops first.
};

}  // namespace shardkeep
