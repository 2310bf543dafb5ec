#include "together/plan_exchange.h"

#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"

namespace shardkeep {
namespace {

// Below this, asking a peer takes about as long as asking the storage.
constexpr uint64_t kLeastSpareBytes = kMiB;
constexpr std::string_view kPlanPrefix = "plan/";

std::string LeaderKey(const Invitation& invitation) {
  return invitation.group.KeyFor(invitation.name + "/leader");
}

std::string WantsKey(const Invitation& invitation, std::optional<int> rank) {
  return invitation.group.KeyFor(invitation.name + "/wants" +
                                 (rank ? fmt::format("/{}", *rank) : ""));
}

// Nothing once `waited` has reached the network's patience.
std::optional<std::string> AwaitKey(const Invitation& invitation, const std::string& key,
                                    const Stopwatch& waited) {
  do {
    CheckInterrupt();
    if (auto value = invitation.group.coordinator().Get(key, kInterruptPeriod)) return value;
  } while (waited.Seconds() < invitation.network->patience_s());
  return std::nullopt;
}

}  // namespace

void Invitation::Decline() noexcept {
  if (std::exchange(is_used, true) || group.size() == 1) return;
  try {
    group.coordinator().Put(group.rank() == 0 ? LeaderKey(*this) : WantsKey(*this, group.rank()),
                            "");
  } catch (const std::exception& error) {
    Log(LogLevel::kInfo, fmt::format("could not tell the other processes: {}", error.what()));
  }
}

PlanExchange::PlanExchange(Invitation& invitation, const std::string& checkpoint,
                           const std::vector<FileRange>& wants, Offers offers)
    : invitation_(invitation), offers_(std::move(offers)) {
  invitation.is_used = true;  // The copy stays unused until the others have heard from it.
  try {
    invitation_.group.rank() == 0 ? Lead(checkpoint, wants) : Follow(checkpoint, wants);
  } catch (const Error& error) {
    invitation_.Decline();
    if (error.code() == ErrorCode::kCancelled) throw;
    Log(LogLevel::kWarning,
        fmt::format("this process reads the storage by itself, and not together with the others: "
                    "{}. To do so from the start, pass together=False.",
                    error.what()));
  }
}

void PlanExchange::Listen(const std::string& secret) {
  peers_ = std::make_unique<Peers>(invitation_.network, secret);
  listener_ = invitation_.network->Listen(secret, [this](const std::string& name) {
    if (!name.starts_with(kPlanPrefix)) return offers_(name);
    return OfferPlan(std::atoi(name.c_str() + kPlanPrefix.size()));
  });
}

void PlanExchange::Lead(const std::string& checkpoint, const std::vector<FileRange>& wants) {
  const std::string secret = NewPeerSecret();
  Listen(secret);
  ByteWriter out;
  out.String(listener_->address());
  out.String(secret);
  invitation_.group.coordinator().Put(LeaderKey(invitation_), out.Take());
  invitation_.is_used = true;

  std::map<int, std::string> all = CollectWants();
  all[0] = EncodeWants(listener_->address(), checkpoint, wants);
  auto plans = PlanSharing(all, invitation_.insists ? 0 : kLeastSpareBytes);
  plan_ = SharePlan::Decode(*plans.extract(0).mapped());
  const std::lock_guard lock(mutex_);
  unfetched_ = std::move(plans);
  since_planning_.emplace();
  changed_.notify_all();
}

// Without those that have declined.
std::map<int, std::string> PlanExchange::CollectWants() {
  Coordinator& coordinator = invitation_.group.coordinator();
  const int size = invitation_.group.size();
  std::map<std::string, std::string> come;
  const Stopwatch waited;
  for (int rank = 1; rank < size; ++rank) {
    if (come.contains(std::to_string(rank))) continue;
    const bool has_come = AwaitKey(invitation_, WantsKey(invitation_, rank), waited).has_value();
    come = coordinator.GetAll(WantsKey(invitation_, std::nullopt));
    if (!has_come) break;
  }
  coordinator.Remove(WantsKey(invitation_, std::nullopt));

  std::map<int, std::string> wants;
  std::vector<std::string> late;
  for (int rank = 1; rank < size; ++rank) {
    const auto found = come.find(std::to_string(rank));
    if (found == come.end()) {
      late.push_back(std::to_string(rank));
    } else if (!found->second.empty()) {
      wants[rank] = std::move(found->second);
    }
  }
  // Otherwise the key stays, so that a late process learns at once that it has missed the others.
  if (late.empty()) coordinator.Remove(LeaderKey(invitation_));
  if (!late.empty()) {
    Log(LogLevel::kWarning,
        fmt::format("loading together without {} {}, which had not come after {}",
                    late.size() == 1 ? "process" : "the processes", Abridged(late, 5),
                    HumanDuration(invitation_.network->patience_s())));
  }
  return wants;
}

void PlanExchange::Follow(const std::string& checkpoint, const std::vector<FileRange>& wants) {
  const std::optional<std::string> leader = AwaitKey(invitation_, LeaderKey(invitation_), {});
  if (!leader) {
    Fail(ErrorCode::kPeer, "process 0 had not come after {}",
         HumanDuration(invitation_.network->patience_s()));
  }
  if (leader->empty()) return;  // Process 0 has declined.
  ByteReader in(*leader);
  const std::string address(in.String());
  Listen(std::string(in.String()));
  const int rank = invitation_.group.rank();
  invitation_.group.coordinator().Put(WantsKey(invitation_, rank),
                                      EncodeWants(listener_->address(), checkpoint, wants));
  invitation_.is_used = true;
  try {
    plan_ = SharePlan::Decode(peers_->Get(address, fmt::format("{}{}", kPlanPrefix, rank)));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    Fail(ErrorCode::kPeer, "they had begun without it");
  }
}

OfferedFile PlanExchange::OfferPlan(int rank) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kInterruptPeriod, [&] { return since_planning_.has_value(); })) {
    return {};
  }
  const auto found = unfetched_.find(rank);
  if (found == unfetched_.end()) Fail(ErrorCode::kNotFound, "there is no plan for that process");
  OfferedFile offer = OfferText(found->second);
  // The plan counts as fetched once it has been sent, which is when its reader is dropped.
  offer.reader = {offer.reader.get(), [this, rank, held = offer.reader](FileReader* /*held*/) {
                    const std::lock_guard again(mutex_);
                    unfetched_.erase(rank);
                    changed_.notify_all();
                  }};
  return offer;
}

void PlanExchange::AwaitPlanFetches() {
  std::unique_lock lock(mutex_);
  WaitUntil(changed_, lock, [&] {
    return unfetched_.empty() || since_planning_->Seconds() > invitation_.network->patience_s();
  });
}

}  // namespace shardkeep
