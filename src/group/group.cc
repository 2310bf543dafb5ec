#include "group/group.h"

#include <exception>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "group/retrying_coordinator.h"
#include "group/round.h"
#include "store/location.h"

namespace shardkeep {

Group::Group(std::shared_ptr<Coordinator> coordinator, std::string operation, double timeout_s)
    : coordinator_(std::move(coordinator)),
      operation_(std::move(operation)),
      timeout_s_(timeout_s) {
  if (!(timeout_s > 0)) {
    Fail(ErrorCode::kInvalid, "timeout must be a positive number of seconds, not {}", timeout_s);
  }
}

Group::Group(std::shared_ptr<Coordinator> coordinator, std::shared_ptr<Membership> membership,
             double timeout_s)
    : Group(std::move(coordinator), "", timeout_s) {
  membership_ = std::move(membership);
  SetCall(membership_->NextCall());
}

void Group::SetCall(uint64_t call) {
  call_ = call;
  operation_ = std::to_string(call);
}

Group Group::Fork() { return Fork(forks_++); }

Group Group::Fork(uint64_t number) const {
  Group fork(coordinator_, fmt::format("{}/fork-{}", operation_, number), timeout_s_);
  fork.origin_ = origin_;
  fork.membership_ = membership_;
  fork.call_ = call_;
  fork.forked_from_ = forked_from_;
  fork.forked_from_.push_back(operation_);
  return fork;
}

std::string Group::KeyFor(const std::string& name) const {
  return JoinPath("shardkeep/" + operation_, name);
}

void Group::RemoveKeys() const {
  if (size() > 1) RetryingCoordinator(*coordinator_, timeout_s_).Remove(KeyFor(""));
}

void Group::CheckIsOwn() const {
  if (size() == 1 || !origin_.forked()) return;
  Fail(ErrorCode::kInvalid,
       "this process was forked from process {} of a job, and cannot take its place among the "
       "others. Make this call there, or use alone=True.",
       rank());
}

std::string Group::RunRound(const std::string& phase, const Contribute& contribute,
                            const Decide& decide) {
  if (size() == 1) return decide({contribute()});
  CheckIsOwn();
  failed_ = true;
  if (RetryingCoordinator coordinator(*coordinator_, timeout_s_);
      membership_ && membership_->MustRejoin(coordinator)) {
    SK_CHECK(forked_from_.empty());
    SetCall(membership_->Rejoin(coordinator, timeout_s_));
  }
  Round round(*this, phase);
  std::string decision = rank() == 0 ? round.Lead(contribute, decide) : round.Follow(contribute);
  failed_ = false;
  return decision;
}

void Group::Abort(const std::string& reason) noexcept {
  if (size() == 1 || origin_.forked() || std::exchange(failed_, true)) return;
  try {
    // A process that has yet to rejoin is in no call that the others know.
    if (membership_ && membership_->MustRejoin(*coordinator_)) return;
    Round(*this, "doing its part").GiveUp(reason);
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, fmt::format("could not tell the other processes: {}", error.what()));
  }
}

}  // namespace shardkeep
