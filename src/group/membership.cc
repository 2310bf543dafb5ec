#include "group/membership.h"

#include <exception>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"

namespace shardkeep {
namespace {

// These keys last as long as the job, so they are apart from those of the calls.
constexpr std::string_view kLives = "shardkeep-processes/lives";
constexpr std::string_view kRestarts = "shardkeep-processes/restarts";
constexpr std::string_view kReplies = "shardkeep-processes/replies";

// Short enough that an interrupt is soon noticed.
constexpr std::chrono::milliseconds kReplyPoll{250};

std::string ReplyKey(const Restart& restart) {
  return fmt::format("{}/{}", kReplies, restart.request);
}

void Publish(Coordinator& coordinator, const Restart& restart) {
  ByteWriter out;
  out.String(restart.request);
  if (restart.first_call) out.Varint(*restart.first_call);
  coordinator.Put(fmt::format("{}/{}", kRestarts, restart.rank), out.Take());
}

// A reply is the reason for a refusal, or an empty one and the number of the call.
void Reply(Coordinator& coordinator, const Restart& restart, const std::string& refusal,
           uint64_t call) {
  if (restart.request.empty()) return;
  ByteWriter out;
  out.String(refusal);
  out.Varint(call);
  coordinator.Put(ReplyKey(restart), out.Take());
}

uint64_t AwaitReply(Coordinator& coordinator, const Restart& restart, double timeout_s) {
  for (const Stopwatch waited; waited.Seconds() < timeout_s; CheckInterrupt()) {
    const std::optional<std::string> reply = coordinator.Get(ReplyKey(restart), kReplyPoll);
    if (!reply) continue;
    coordinator.Remove(ReplyKey(restart));
    ByteReader in(*reply);
    if (const std::string refusal(in.String()); !refusal.empty()) {
      throw Error(ErrorCode::kPeer, refusal);
    }
    return in.Varint();
  }
  Fail(ErrorCode::kPeer,
       "process {} has restarted, and process 0 made no call within {:g} s that it could join. "
       "Every process must make this call.",
       restart.rank, timeout_s);
}

}  // namespace

bool Membership::MustRejoin(Coordinator& coordinator) {
  // The coordinator ends with process 0, which so has only one life.
  if (state_ == State::kUnknown && coordinator.rank() != 0) {
    const std::string key = fmt::format("{}/{}", kLives, coordinator.rank());
    const bool is_first = coordinator.Get(key, {}).value_or(life_) == life_;
    is_first ? coordinator.Put(key, life_) : Publish(coordinator, {coordinator.rank()});
    state_ = is_first ? State::kFirstLife : State::kRestarted;
  }
  return state_ == State::kRestarted;
}

uint64_t Membership::Rejoin(Coordinator& coordinator, double timeout_s) {
  const Restart asking{coordinator.rank(), RandomHex(16)};
  Log(LogLevel::kWarning,
      fmt::format("process {} has restarted, and waits to join the next call of the others",
                  asking.rank));
  uint64_t call = 0;
  try {
    Publish(coordinator, asking);
    call = AwaitReply(coordinator, asking, timeout_s);
    Publish(coordinator, {.rank = asking.rank, .first_call = call});
  } catch (const std::exception&) {
    Publish(coordinator, {asking.rank});
    throw;
  }
  next_call_ = call + 1;
  state_ = State::kRejoined;
  return call;
}

std::vector<Restart> RestartsOutside(Coordinator& coordinator, uint64_t call) {
  std::vector<Restart> restarts;
  for (const auto& [rank, bytes] : coordinator.GetAll(std::string(kRestarts))) {
    ByteReader in(bytes);
    Restart restart{std::stoi(rank), std::string(in.String())};
    if (in.remaining() > 0) restart.first_call = in.Varint();
    if (!restart.first_call || *restart.first_call > call) restarts.push_back(std::move(restart));
  }
  return restarts;
}

void Admit(Coordinator& coordinator, const Restart& restart, uint64_t call) {
  Reply(coordinator, restart, "", call);
}

void Refuse(Coordinator& coordinator, const Restart& restart, const std::string& reason) {
  Reply(coordinator, restart, reason, 0);
}

}  // namespace shardkeep
