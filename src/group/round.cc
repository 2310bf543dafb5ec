#include "group/round.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <utility>

#include "base/bytes.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// How many processes each one passes a decision on to. Two hops then reach over 4,000 processes.
constexpr int kFanOut = 64;
// A waiting process looks for what is rare at one poll in this many, to spare the coordinator.
constexpr int kPollsPerCarefulLook = 4;

constexpr std::string_view kAdviceAfterRestart =
    "It can join only a new call that every process makes, and no manager that is already open. "
    "Catch this error on all of them, and then open a new manager or repeat the save.";

std::string LeftFolder(const std::string& operation) {
  return fmt::format("shardkeep/{}/left", operation);
}

std::string ProcessesText(const std::vector<int>& ranks) {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(std::to_string(rank));
  return (names.size() == 1 ? "process " : "processes ") + Abridged(names, 16);
}

// For requests whose failure must not change the outcome of the round. An interrupt gets through.
void WarnOnFailure(const std::function<void()>& requests) {
  try {
    requests();
  } catch (const Error& error) {
    Log(LogLevel::kWarning, fmt::format("could not tidy up after a round: {}", error.what()));
  }
}

// For telling the others, while an exception is already on its way.
void TryToTell(const std::function<void()>& requests) noexcept {
  try {
    requests();
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, fmt::format("could not tell the other processes: {}", error.what()));
  }
}

}  // namespace

std::string Group::Round::Answer::Encode() const {
  ByteWriter out;
  out.U8(failure ? static_cast<uint8_t>(*failure) + 1 : 0);
  out.U8(undecided ? 1 : 0);
  out.Raw(text);
  return out.Take();
}

Group::Round::Answer Group::Round::Answer::Decode(const std::string& bytes) {
  ByteReader in(bytes);
  Answer answer;
  if (const uint8_t tag = in.U8()) answer.failure = static_cast<ErrorCode>(tag - 1);
  answer.undecided = in.U8() != 0;
  answer.text = in.Raw(in.remaining());
  return answer;
}

Group::Round::Answer Group::Round::Answer::OfCurrentException() {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::kPeer, fmt::format("it was stopped by {}", error.what())};
  }
}

Group::Round::Round(Group& group, std::string phase)
    : group_(group),
      coordinator_(*group.coordinator_, group.timeout_s_),
      rank_(group.rank()),
      number_(group.rounds_++),
      prefix_(group.KeyFor(std::to_string(number_))),
      phase_(std::move(phase)),
      limit_s_(group.timeout_s_),
      next_warning_s_(std::min(30.0, limit_s_ / 4)) {}

std::string Group::Round::KeyOf(std::string_view box, int rank) const {
  return fmt::format("{}/{}/{}", prefix_, box, rank);
}

void Group::Round::GiveUp(const std::string& reason) noexcept {
  TryToTell([&] {
    const std::string text = fmt::format("process {} failed while {}: {}", rank_, phase_, reason);
    rank_ == 0 ? Announce({ErrorCode::kPeer, text, true}) : Leave(text);
  });
}

std::string Group::Round::Lead(const Contribute& contribute, const Decide& decide) {
  std::string own;
  try {
    own = contribute();
  } catch (const std::exception&) {
    GiveUp(Answer::OfCurrentException().text);
    throw;
  }
  Answer answer{.undecided = true};
  try {
    std::vector<std::string> contributions = Collect(std::move(own));
    answer.undecided = false;
    answer.text = decide(std::move(contributions));
  } catch (const Error& error) {
    TryToTell([&] { Announce({error.code(), error.what(), answer.undecided}); });
    throw;
  } catch (const std::exception&) {
    const std::string text =
        fmt::format("process 0 failed while {}: {}", phase_, Answer::OfCurrentException().text);
    TryToTell([&] { Announce({ErrorCode::kPeer, text, answer.undecided}); });
    throw;
  }
  try {
    Announce(answer);
  } catch (const std::exception&) {
    // Some may have the decision, so all must get it. They hear of this in their next round.
    TryToTell([&] { Announce(answer); });
    Round(group_, phase_).GiveUp(Answer::OfCurrentException().text);
    throw;
  }
  return std::move(answer.text);
}

// Steps 2 and 3. It waits for everybody even after a failure, so that nobody still writes during
// the clean-up.
std::vector<std::string> Group::Round::Collect(std::string own) {
  coordinator_.Put(KeyOf("here", 0), "1");
  waiting_ = Stopwatch();
  // Each pass costs a listing. If processes arrive in no particular order, about half of the absent
  // ones have come by the time the middle one has, so there are few passes.
  for (std::vector<int> absent = Absent(); !absent.empty(); absent = Absent()) {
    AwaitFrom(absent[absent.size() / 2], "here");
  }
  std::map<std::string, std::string> arrived = coordinator_.GetAll(prefix_ + "/in");
  if (std::ssize(arrived) + 1 < coordinator_.size()) NoteLeavers(group_.operation_);
  std::vector<std::string> messages(coordinator_.size());
  for (int rank = 1; rank < coordinator_.size(); ++rank) {
    if (auto fetched = arrived.extract(std::to_string(rank))) {
      messages[rank] = std::move(fetched.mapped());
    } else if (!gone_.contains(rank)) {
      messages[rank] = AwaitFrom(rank, "in").value_or("");
    }
  }
  NoteLeavers(group_.operation_);
  if (!gone_.empty()) throw Error(ErrorCode::kPeer, gone_.begin()->second);
  messages[0] = std::move(own);
  for (int rank = 1; rank < coordinator_.size(); ++rank) {
    messages[rank] = Unwrap(rank, messages[rank]);
  }
  return messages;
}

// A process that has restarted may be at another point of the program, so it sends its phase too.
std::string Group::Round::Unwrap(int rank, const std::string& message) {
  ByteReader in(message);
  if (const std::string_view phase = in.String(); !phase.empty() && phase != phase_) {
    Fail(ErrorCode::kPeer, "process {} has restarted, and is {} while process 0 is {}. {}", rank,
         phase, phase_, kAdviceAfterRestart);
  }
  return std::string(in.Raw(in.remaining()));
}

// Nothing if that process proves to be gone.
std::optional<std::string> Group::Round::AwaitFrom(int rank, std::string_view box) {
  std::optional<std::string> value;
  WaitFor(rank, [&](std::chrono::milliseconds wait, bool /*careful*/) {
    value = coordinator_.Get(KeyOf(box, rank), wait);
    if (value) return true;
    NoteLeavers(group_.operation_);
    for (const std::string& operation : group_.forked_from_) NoteLeavers(operation);
    NoteRestarts();
    return gone_.contains(rank);
  });
  return value;
}

void Group::Round::NoteLeavers(const std::string& operation) {
  for (auto& [rank, reason] : coordinator_.GetAll(LeftFolder(operation))) {
    gone_.try_emplace(std::stoi(rank), std::move(reason));
  }
}

// Step 3 of membership.h.
void Group::Round::NoteRestarts() {
  if (!group_.membership_) return;
  for (const Restart& restart : RestartsOutside(coordinator_, group_.call_)) {
    // What its earlier life has contributed stands.
    if (gone_.contains(restart.rank) || coordinator_.Get(KeyOf("in", restart.rank), {})) continue;
    if (number_ == 0 && group_.forked_from_.empty() && !restart.first_call &&
        !coordinator_.Get(KeyOf("here", restart.rank), {})) {
      Admit(coordinator_, restart, group_.call_);
      continue;
    }
    gone_[restart.rank] = fmt::format("process {} has restarted, and the others are {}. {}",
                                      restart.rank, phase_, kAdviceAfterRestart);
    Refuse(coordinator_, restart, gone_[restart.rank]);
  }
}

// Step 4. After an exception, a second call goes on where the first stopped.
void Group::Round::Announce(const Answer& answer) {
  Tell(answer);
  WarnOnFailure([&] {
    if (answer.failure) {
      // Some may have left without being heard, and will never take their answers. Each side writes
      // and then looks, so one of the two cleans up.
      const std::string left = LeftFolder(group_.operation_);
      for (const auto& [rank, reason] : coordinator_.GetAll(left)) {
        if (!gone_.contains(std::stoi(rank))) coordinator_.Remove(KeyOf("out", std::stoi(rank)));
        coordinator_.Remove(fmt::format("{}/{}", left, rank));
      }
    }
    coordinator_.Remove(prefix_ + "/in");
    coordinator_.Remove(prefix_ + "/here");
  });
}

// A decision goes to those just below this process, and a failure to all.
void Group::Round::Tell(const Answer& answer) {
  const std::string bytes = answer.Encode();
  const int64_t first = int64_t{rank_} * kFanOut + 1;
  const int64_t size = coordinator_.size();
  for (const int64_t end = answer.failure ? size : std::min(first + kFanOut, size);
       first + told_ < end; ++told_) {
    const auto rank = static_cast<int>(first + told_);
    if (!gone_.contains(rank)) coordinator_.Put(KeyOf("out", rank), bytes);
  }
}

std::string Group::Round::Follow(const Contribute& contribute) {
  Answer answer;
  try {
    answer = Ask(contribute);
    Take(answer);
  } catch (const std::exception&) {
    GiveUp(Answer::OfCurrentException().text);
    throw;
  }
  if (answer.failure) throw Error(*answer.failure, answer.text);
  return std::move(answer.text);
}

// Step 1.
Group::Round::Answer Group::Round::Ask(const Contribute& contribute) {
  ByteWriter message;
  message.String(group_.membership_ && group_.membership_->has_rejoined() ? phase_ : "");
  std::optional<Answer> answer;
  try {
    message.Raw(contribute());
  } catch (const Error&) {
    // If process 0 has already given up and cleaned up, that is the likely cause.
    answer = FindAnswer({}, /*asks_relays=*/false);
    if (!answer) throw;
    return *answer;
  }
  // `here` first: once process 0 has `in`, it may clear the round.
  coordinator_.Put(KeyOf("here", rank_), "1");
  has_arrived_ = true;
  coordinator_.Put(KeyOf("in", rank_), message.Take());
  waiting_ = Stopwatch();
  WaitFor(0, [&](std::chrono::milliseconds wait, bool careful) {
    answer = FindAnswer(wait, careful);
    return answer.has_value();
  });
  return std::move(answer).value();
}

std::optional<Group::Round::Answer> Group::Round::FindAnswer(std::chrono::milliseconds wait,
                                                             bool asks_relays) {
  // From the top down, which is the way that a decision travels, so that it cannot be missed.
  std::vector<int> relays;
  for (int relay = (rank_ - 1) / kFanOut; asks_relays && relay > 0; relay = (relay - 1) / kFanOut) {
    relays.insert(relays.begin(), relay);
  }
  std::optional<std::string> held_up;
  for (const int relay : relays) {
    if (!held_up) held_up = coordinator_.Get(KeyOf("out", relay), {});
  }
  // A relay that is only slow gets this long to pass it on.
  if (const auto own = coordinator_.Get(KeyOf("out", rank_), wait)) return Answer::Decode(*own);
  return held_up ? std::optional(Answer::Decode(*held_up)) : std::nullopt;
}

// Step 5.
void Group::Round::Take(const Answer& answer) {
  group_.failed_undecided_ = answer.failure && answer.undecided;
  WarnOnFailure([&] {
    if (!answer.failure) Tell(answer);
    coordinator_.Remove(KeyOf("out", rank_));
    if (!answer.failure) return;
    // Process 0 may have finished with the round before these were written.
    coordinator_.Remove(KeyOf("in", rank_));
    coordinator_.Remove(KeyOf("here", rank_));
  });
}

void Group::Round::Leave(const std::string& reason) {
  const std::string left = fmt::format("{}/{}", LeftFolder(group_.operation_), rank_);
  // Process 0 may be waiting for this key.
  if (!has_arrived_) coordinator_.Put(KeyOf("here", rank_), "1");
  coordinator_.Put(left, reason);
  // If somebody is still absent from a round that is still open, process 0 has step 3 before it.
  group_.failed_undecided_ = !has_arrived_ || (!coordinator_.Get(KeyOf("here", late_), {}) &&
                                               coordinator_.Get(KeyOf("here", rank_), {}));
  const std::optional<Answer> answer = FindAnswer({}, /*asks_relays=*/false);
  if (!answer) return;
  Take(*answer);
  if (answer->failure) coordinator_.Remove(left);
}

std::vector<int> Group::Round::Absent() {
  const std::map<std::string, std::string> here = coordinator_.GetAll(prefix_ + "/here");
  std::vector<int> absent;
  for (int rank = 0; rank < coordinator_.size(); ++rank) {
    if (!here.contains(std::to_string(rank)) && !gone_.contains(rank)) absent.push_back(rank);
  }
  // Without this process in it, the list is that of a round which has been cleared.
  if (std::ranges::binary_search(absent, rank_)) absent.clear();
  return absent;
}

void Group::Round::WaitFor(int awaited,
                           const std::function<bool(std::chrono::milliseconds, bool)>& has_come) {
  // Each poll waits a quarter of a second, so that an interrupt is soon noticed. To spare the
  // coordinator of a large job, that grows with every 512 processes, and only the first warn.
  const std::chrono::milliseconds poll{250 * (1 + coordinator_.size() / 512)};
  const bool warns = rank_ <= kFanOut;
  const double timeout_s = group_.timeout_s_;
  for (int polls = 1; !has_come(poll, polls % kPollsPerCarefulLook == 0); ++polls) {
    CheckInterrupt();
    const double waited_s = waiting_.Seconds();
    if (waited_s < limit_s_ && (!warns || waited_s < next_warning_s_)) continue;
    std::vector<int> late = Absent();
    if (has_come(poll / 10, /*careful=*/true)) return;
    const bool awaits_decision = late.empty() && awaited == 0;
    if (late.empty()) late.push_back(awaited);
    late_ = late[0];
    if (waited_s < limit_s_) {
      Log(LogLevel::kWarning,
          fmt::format("still waiting for {} after {:.0f} s of at most {:g} s while {}",
                      ProcessesText(late), waited_s, limit_s_, phase_));
      next_warning_s_ = waited_s + std::min(waited_s, 120.0);
    } else if (!awaits_decision) {
      Fail(ErrorCode::kPeer,
           "{} did not arrive within {:g} s while {}. Every process must make this call; see the "
           "log of the late one, or raise `timeout`.",
           ProcessesText(late), timeout_s, phase_);
    } else if (limit_s_ == timeout_s) {
      // The time may have gone into waiting for others, and leaving cannot stop a decision now.
      limit_s_ = std::ceil(waited_s) + timeout_s;
    } else {
      Fail(ErrorCode::kPeer,
           "every process had arrived, but process 0 did not answer within {:g} s while {}, and "
           "may yet complete that. See its log, or raise `timeout`.",
           timeout_s, phase_);
    }
  }
}

}  // namespace shardkeep
