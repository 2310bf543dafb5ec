#include "group/group.h"

#include <algorithm>
#include <exception>
#include <map>
#include <set>
#include <utility>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "store/location.h"

namespace shardkeep {
namespace {

// How many processes each one passes a decision on to. Two hops then reach over 4,000 processes.
constexpr int kFanOut = 64;

// A value, or the error that took its place.
struct Message {
  std::optional<ErrorCode> failure;
  std::string text;
  bool undecided = false;  // In an answer: the round failed before process 0 began to decide.

  std::string Encode() const {
    ByteWriter out;
    out.U8(failure ? static_cast<uint8_t>(*failure) + 1 : 0);
    out.U8(undecided ? 1 : 0);
    out.Raw(text);
    return out.Take();
  }

  static Message Decode(const std::string& bytes) {
    ByteReader in(bytes);
    Message message;
    if (const uint8_t tag = in.U8()) message.failure = static_cast<ErrorCode>(tag - 1);
    message.undecided = in.U8() != 0;
    message.text = in.Raw(in.remaining());
    return message;
  }
};

// How the exception being handled looks to the other processes.
Message CurrentFailure() {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::kPeer, fmt::format("it was stopped by {}", error.what())};
  }
}

}  // namespace

// One round, as one process sees it. Process 0 calls Lead and the others Follow. The round has its
// own prefix in the coordinator, with keys `here/<rank>`, `in/<rank>` and `out/<rank>`.
//
//   1. Each process makes its contribution and writes `here/<rank>`. All but process 0 then write
//      the contribution, or their failure, to `in/<rank>`, and wait for `out/<rank>`.
//   2. Process 0 waits until all are in `here`. Contributions can be large, so late processes are
//      found by listing `here` alone.
//   3. It fetches all of `in` with one request, and decides.
//   4. It writes the decision to the `out` keys of processes 1 to kFanOut, and removes `in` and
//      `here`.
//   5. Each process that receives the decision passes it on to up to kFanOut more, and removes its
//      own `out`. So no process makes a call for each of the others.
//
// If a contribution or the decision fails, or process 0 times out, it writes the failure to each
// waiting process itself, since any that would pass it on may be gone.
class Group::Round {
 public:
  Round(Group& group, std::string phase)
      : coordinator_(*group.coordinator_),
        failed_undecided_(group.failed_undecided_),
        prefix_(group.KeyFor(std::to_string(group.rounds_++))),
        phase_(std::move(phase)),
        timeout_s_(group.timeout_s_),
        next_warning_s_(std::min(30.0, timeout_s_ / 4)) {}

  std::string Follow(const Contribute& contribute) {
    const int rank = coordinator_.rank();
    std::string contribution;
    try {
      contribution = contribute();
    } catch (const Error& error) {
      // If process 0 has already given up and cleaned up, that is the likely cause.
      if (const auto answer = coordinator_.Get(KeyOf("out", rank), {})) {
        return Accept(Message::Decode(*answer));
      }
      GiveUp(error.what());
      throw;
    } catch (const std::exception&) {
      GiveUp(CurrentFailure().text);
      throw;
    }
    Arrive({std::nullopt, std::move(contribution)});
    return Accept(Message::Decode(Await(KeyOf("out", rank))));
  }

  std::string Lead(const Contribute& contribute, const Decide& decide) {
    std::vector<std::string> contributions;
    try {
      contributions.push_back(contribute());
    } catch (const std::exception&) {
      GiveUp(CurrentFailure().text);
      throw;
    }
    std::string decision;
    bool undecided = true;
    try {
      Arrive({});
      Collect(contributions);
      undecided = false;
      decision = decide(std::move(contributions));
    } catch (const std::exception&) {
      Message failure = CurrentFailure();
      failure.undecided = undecided;
      Answer(failure);
      throw;
    }
    Answer({std::nullopt, decision});
    return decision;
  }

  void GiveUp(const std::string& reason) {
    const int rank = coordinator_.rank();
    const Message message{ErrorCode::kPeer,
                          fmt::format("process {} failed while {}: {}", rank, phase_, reason),
                          true};
    if (rank == 0) return Answer(message);
    Arrive(message);
    // Process 0 may have given up too. Each writes and then looks, so one of the two cleans up.
    if (coordinator_.Get(KeyOf("out", rank), {})) RemoveOwnKeys();
  }

 private:
  std::string KeyOf(std::string_view box, int rank) const {
    return fmt::format("{}/{}/{}", prefix_, box, rank);
  }

  std::string Accept(Message answer) {
    if (!answer.failure) {
      PassOn(answer);
      coordinator_.Remove(KeyOf("out", coordinator_.rank()));
      return std::move(answer.text);
    }
    failed_undecided_ = answer.undecided;
    RemoveOwnKeys();
    throw Error(*answer.failure, answer.text);
  }

  // After a failure, process 0 may have finished with the round before these were written.
  void RemoveOwnKeys() {
    for (const char* box : {"out", "in", "here"}) {
      coordinator_.Remove(KeyOf(box, coordinator_.rank()));
    }
  }

  void Arrive(const Message& message) {
    const int rank = coordinator_.rank();
    // `here` first: once process 0 has `in`, it may clear the round.
    coordinator_.Put(KeyOf("here", rank), "1");
    if (rank != 0) coordinator_.Put(KeyOf("in", rank), message.Encode());
    waiting_ = Stopwatch();
  }

  // Waits for everybody even after a failure, so that nobody still writes during the clean-up.
  void Collect(std::vector<std::string>& contributions) {
    // Each pass costs a listing. If processes arrive in no particular order, about half of the
    // absent ones have come by the time the middle one has, so there are few passes.
    for (std::vector<int> absent = Absent(); !absent.empty(); absent = Absent()) {
      Await(KeyOf("here", absent[absent.size() / 2]));
    }
    std::map<std::string, std::string> arrived = coordinator_.GetAll(prefix_ + "/in");
    std::string first_failure;
    for (int rank = 1; rank < coordinator_.size(); ++rank) {
      const auto fetched = arrived.extract(std::to_string(rank));
      Message message = Message::Decode(fetched ? fetched.mapped() : Await(KeyOf("in", rank)));
      if (message.failure) gone_.insert(rank);
      if (message.failure && first_failure.empty()) first_failure = message.text;
      contributions.push_back(std::move(message.text));
    }
    if (!gone_.empty()) throw Error(ErrorCode::kPeer, first_failure);
  }

  void Tell(int64_t first_rank, int64_t count, const Message& reply) {
    const std::string bytes = reply.Encode();
    const auto end = std::min<int64_t>(first_rank + count, coordinator_.size());
    for (int64_t rank = first_rank; rank < end; ++rank) {
      if (!gone_.contains(int(rank))) coordinator_.Put(KeyOf("out", int(rank)), bytes);
    }
  }

  void PassOn(const Message& decision) {
    Tell(int64_t{coordinator_.rank()} * kFanOut + 1, kFanOut, decision);
  }

  void Answer(const Message& reply) {
    reply.failure ? Tell(1, coordinator_.size(), reply) : PassOn(reply);
    // Some may have given up without being heard, and will never take their answers.
    for (int rank = 1; reply.undecided && rank < coordinator_.size(); ++rank) {
      const auto unheard = coordinator_.Get(KeyOf("in", rank), {});
      if (unheard && Message::Decode(*unheard).failure) coordinator_.Remove(KeyOf("out", rank));
    }
    coordinator_.Remove(prefix_ + "/in");
    coordinator_.Remove(prefix_ + "/here");
  }

  std::vector<int> Absent() {
    const std::map<std::string, std::string> here = coordinator_.GetAll(prefix_ + "/here");
    std::vector<int> absent;
    for (int rank = 0; rank < coordinator_.size(); ++rank) {
      if (!here.contains(std::to_string(rank))) absent.push_back(rank);
    }
    return absent;
  }

  std::string LateProcesses() {
    std::vector<std::string> late;
    for (const int rank : Absent()) late.push_back(std::to_string(rank));
    if (late.empty()) late.emplace_back("0");  // All are here, and it has yet to decide.
    return (late.size() == 1 ? "process " : "processes ") + Abridged(late, 16);
  }

  std::string Await(const std::string& key) {
    // Each Get waits a quarter of a second, so that an interrupt is soon noticed. To spare the
    // coordinator of a large job, that grows with every 512 processes, and only the first warn.
    const std::chrono::milliseconds poll{250 * (1 + coordinator_.size() / 512)};
    const bool warns = coordinator_.rank() <= kFanOut;
    for (;;) {
      if (auto bytes = coordinator_.Get(key, poll)) return std::move(*bytes);
      CheckInterrupt();
      const double waited_s = waiting_.Seconds();
      if (waited_s < timeout_s_ && (!warns || waited_s < next_warning_s_)) continue;
      const std::string late = LateProcesses();
      // The list is wrong if the round ended while it was being made.
      if (auto bytes = coordinator_.Get(key, poll / 10)) return std::move(*bytes);
      if (waited_s >= timeout_s_) {
        Fail(ErrorCode::kPeer,
             "{} did not arrive within {:g} s while {}. Every process must make this call; see "
             "the log of the late one, or raise `timeout`.",
             late, timeout_s_, phase_);
      }
      Log(LogLevel::kWarning,
          fmt::format("still waiting for {} after {:.0f} s of at most {:g} s while {}", late,
                      waited_s, timeout_s_, phase_));
      next_warning_s_ = waited_s + std::min(waited_s, 120.0);
    }
  }

  Coordinator& coordinator_;
  bool& failed_undecided_;
  std::string prefix_;
  std::string phase_;
  double timeout_s_;
  double next_warning_s_;
  Stopwatch waiting_;
  std::set<int> gone_;  // Ranks that failed, and so wait for no answer.
};

Group::Group(std::shared_ptr<Coordinator> coordinator, std::string operation, double timeout_s)
    : coordinator_(std::move(coordinator)),
      operation_(std::move(operation)),
      timeout_s_(timeout_s) {
  if (!(timeout_s > 0)) {
    Fail(ErrorCode::kInvalid, "timeout must be a positive number of seconds, not {}", timeout_s);
  }
}

Group Group::Fork() {
  return {coordinator_, fmt::format("{}.{}", operation_, forks_++), timeout_s_};
}

std::string Group::KeyFor(const std::string& name) const {
  return JoinPath("shardkeep/" + operation_, name);
}

void Group::RemoveKeys() const {
  if (size() > 1) coordinator_->Remove(KeyFor(""));
}

std::string Group::RunRound(const std::string& phase, const Contribute& contribute,
                            const Decide& decide) {
  if (size() == 1) return decide({contribute()});
  Round round(*this, phase);
  failed_ = true;
  std::string decision = rank() == 0 ? round.Lead(contribute, decide) : round.Follow(contribute);
  failed_ = false;
  return decision;
}

void Group::Abort(const std::string& reason) noexcept {
  if (size() == 1 || std::exchange(failed_, true)) return;
  try {
    Round(*this, "doing its part").GiveUp(reason);
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, fmt::format("could not tell the other processes: {}", error.what()));
  }
}

}  // namespace shardkeep
