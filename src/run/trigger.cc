#include "run/trigger.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "commit/pending.h"

namespace shardkeep {
namespace {

// The grace is how long a SIGTERM waits for the loop to call Check. By default it is a few times
// the longest gap between two calls so far, with a floor for a loop that has been quick until now.
constexpr double kMinGraceSeconds = 20;
constexpr double kGraceInGaps = 3;
// What is left of the grace once SIGTERM is sent again, unless that follows so soon that it is one
// request arriving by two routes.
constexpr double kInsistedGraceSeconds = 2;
constexpr double kEchoSeconds = 0.2;

// After a failed agreement the loops run for this long before the next, and for twice as long
// after each further one. The longest pause leaves most of the least grace for a save.
constexpr double kFirstAgreementPauseSeconds = 0.5;
constexpr double kLongestAgreementPauseSeconds = 8;
// Polls fail many times a second while the coordinator is away, so they warn only this often.
constexpr double kPollWarningSeconds = 600;

// For step 1 of the protocol below, and for steps 2 and 5.
constexpr const char* kNoticeKey = "notice";
constexpr const char* kAgreementKey = "agreement";

// In the order of the trigger's clocks.
constexpr std::array kClockedTiers = {Due::kYes, Due::kLocal};
constexpr double kMicrosPerSecond = 1e6;

}  // namespace

std::string Trigger::Position::Encode() const {
  ByteWriter out;
  out.Varint(call);
  out.U8(static_cast<uint8_t>(due));
  out.U8(signal);
  for (const uint64_t pause : pauses_us) out.Varint(pause);
  return out.Take();
}

Trigger::Position Trigger::Position::Decode(std::string_view bytes) {
  ByteReader in(bytes);
  return {in.Varint(), static_cast<Due>(in.U8()), in.U8(), {in.Varint(), in.Varint()}};
}

Trigger::Trigger(Group group, const TriggerOptions& options)
    : group_(std::move(group)),
      options_(options),
      signals_(options.signals),
      clocks_{SaveClock(options.period_s, options.overhead),
              SaveClock(options.local_period_s, options.local_overhead)} {
  if (!options.signals.empty() ||
      (std::ranges::any_of(clocks_, &SaveClock::is_set) && group_.size() > 1)) {
    thread_ = std::thread([this] { Watch(); });
  }
}

Trigger::~Trigger() { Stop(); }

void Trigger::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Trigger::Abandon(const std::string& reason) {
  Stop();
  // Without process 0 no agreement begins, so nobody would wait for it.
  if (group_.rank() != 0) group_.Abort(reason);
}

// What this process knows to be due, and the processes have yet to agree on.
Due Trigger::LocalNotice() const {
  const bool is_agreed = std::ranges::any_of(
      agreed_, [](const auto& agreed) { return agreed.second == Due::kPreempted; });
  if (signals_.count() > signals_served_ && !is_agreed) return Due::kPreempted;
  Due due = Due::kNo;
  if (group_.rank() != 0 || saving_ || !agreed_.empty()) return due;
  for (size_t i = 0; i < clocks_.size(); ++i) {
    if (clocks_[i].IsDue()) due = due | kClockedTiers[i];
  }
  return due;
}

Due Trigger::Check(bool saves_anyway) {
  std::unique_lock lock(mutex_);
  try {
    if (agreeing_) {
      const Stopwatch held;
      WaitUntil(changed_, lock, [this] { return !agreeing_; });
      held_s_ += held.Seconds();
    }
  } catch (...) {
    lock.lock();
    interrupted_ = agreeing_;
    CountCall(saves_anyway);
    NoteMissedSaves();
    throw;
  }
  CountCall(saves_anyway);

  Due due = Due::kNo;
  if (group_.size() == 1) {
    due = LocalNotice();
  } else if (const auto agreed = agreed_.extract(calls_)) {
    due = agreed.mapped();
  }
  for (size_t i = 0; i < clocks_.size(); ++i) {
    if (Includes(due, kClockedTiers[i])) clocks_[i].NoteDue();
  }
  if (due == Due::kPreempted) {
    if (group_.size() == 1) notice_signal_ = SignalWatch::last_signal();
    since_notice_ = std::exchange(since_signal_, std::nullopt).value_or(Stopwatch());
    signals_served_ = signals_.count();
    SignalWatch::AnswerTerminations();
  }
  return due;
}

void Trigger::CountCall(bool saves_anyway) {
  ++calls_;
  longest_gap_s_ = std::max(longest_gap_s_, std::exchange(since_call_, {}).Seconds());
  if (settled_ == joined_) saved_anyway_.clear();
  if (saves_anyway) saved_anyway_.insert(calls_);
}

// Takes the calls that this process has passed out of `agreed_`.
void Trigger::NoteMissedSaves() {
  while (!agreed_.empty() && agreed_.begin()->first <= calls_) {
    const auto [call, due] = *agreed_.begin();
    agreed_.erase(call);
    // After a notice of preemption the others try to save at every call, until they succeed.
    const uint64_t last = due == Due::kPreempted ? calls_ : call;
    missed_saves_ +=
        last - call + 1 -
        std::distance(saved_anyway_.lower_bound(call), saved_anyway_.upper_bound(last));
    if (due == Due::kPreempted) agreed_[calls_ + 1] = due;
  }
}

double Trigger::SecondsSinceNotice() {
  const std::lock_guard lock(mutex_);
  return since_notice_.Seconds();
}

std::optional<Error> Trigger::TakeFailure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

uint64_t Trigger::TakeMissedSaves() {
  const std::lock_guard lock(mutex_);
  return std::exchange(missed_saves_, 0);
}

Trigger::Saving::Saving(Trigger& trigger, Due due) : trigger_(trigger), due_(due) {
  const std::lock_guard lock(trigger_.mutex_);
  trigger_.saving_ = true;
}

Trigger::Saving::~Saving() {
  const std::lock_guard lock(trigger_.mutex_);
  trigger_.saving_ = false;
  trigger_.since_call_ = {};
  if (due_ == Due::kNo) return;
  const double pause_s = stopwatch_.Seconds() + std::exchange(trigger_.held_s_, 0);
  for (size_t i = 0; i < rests_.size(); ++i) {
    if (Includes(due_, kClockedTiers[i])) trigger_.clocks_[i].NoteSave(pause_s, rests_[i]);
  }
}

void Trigger::Saving::set_rest(Due tier, std::shared_ptr<PendingSave> rest) {
  rests_[tier == Due::kLocal ? 1 : 0] = std::move(rest);
}

void Trigger::Watch() {
  const InterruptScope scope([this] {
    if (stopping_) Fail(ErrorCode::kCancelled, "the manager was closed");
    if (interrupted_) Fail(ErrorCode::kCancelled, "it was interrupted");
  });
  // Each 128 processes lengthen the period, which bounds the rate of requests to the coordinator.
  const auto period = kInterruptPeriod * (group_.rank() == 0 ? 1 : 1 + group_.size() / 128);
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, period, [this] { return stopping_.load(); })) {
    if (!since_signal_ && signals_.count() > signals_served_) since_signal_.emplace();
    const bool terminates = GraceIsOver();
    lock.unlock();
    try {
      if (terminates) {
        Log(LogLevel::kError,
            "SIGTERM came, and the program has not called `save` since. Exiting.");
        FinishPendingSaves();
        Terminate();
      }
      if (group_.size() > 1) Poll();
    } catch (const std::exception& error) {
      if (!stopping_ && (!since_warning_ || since_warning_->Seconds() > kPollWarningSeconds)) {
        since_warning_.emplace();
        Log(LogLevel::kWarning,
            fmt::format("saves by the clock or on a signal wait until this passes: {}",
                        error.what()));
      }
    }
    lock.lock();
  }
}

// How several processes agree on the call of Check at which to save. It runs on the trigger's
// thread, and never waits for the training loop.
//   1. A process that has had a signal puts a notice into the coordinator, for which process 0
//      polls. The notice names the last agreement that succeeded, so the next one makes it stale.
//   2. Given a notice, a signal of its own or the end of a period, process 0 announces an agreement
//      under a new number. The others poll for that, so one that has been away joins the newest.
//   3. Each makes its next Check wait, and sends process 0 the number of that call, and what it
//      knows to be due.
//   4. Process 0 answers with the highest number, which no loop has passed, and all
//      that is due. Each notes that and lets its loop go on. Check returns it at that call.
//   5. Process 0 adds the outcome to its announcement, for any that gave up too late to stop it.
// If steps 3 and 4 fail, the loops go on too. The cause still holds, so after a pause comes step 2.
void Trigger::Poll() {
  Coordinator& coordinator = group_.coordinator();
  if (group_.rank() == 0) return CallAgreement();
  if (const auto announcement = coordinator.Get(group_.KeyFor(kAgreementKey), {})) {
    ByteReader in(*announcement);
    const uint64_t newest = in.Varint();
    const uint64_t settled = in.Varint();
    Settle(settled, Position::Decode(in.String()));
    if (newest > joined_) return Agree(newest);
  }
  if (HasNotice()) coordinator.Put(group_.KeyFor(kNoticeKey), std::to_string(settled_));
}

bool Trigger::HasNotice() {
  const std::lock_guard lock(mutex_);
  return LocalNotice() != Due::kNo;
}

// Steps 2 and 5, on process 0.
void Trigger::CallAgreement() {
  Coordinator& coordinator = group_.coordinator();
  const bool calls =
      since_agreement_.Seconds() >= retry_pause_s_ &&
      (HasNotice() || coordinator.Get(group_.KeyFor(kNoticeKey), {}) == std::to_string(settled_));
  const uint64_t newest = joined_ + (calls ? 1 : 0);
  ByteWriter out;
  out.Varint(newest);
  out.Varint(settled_);
  out.String(settled_on_.Encode());
  if (newest > 0 && out.view() != announced_) {
    coordinator.Put(group_.KeyFor(kAgreementKey), std::string(out.view()));
    announced_ = out.Take();
  }
  if (calls) Agree(newest);
}

// Steps 3 and 4.
void Trigger::Agree(uint64_t agreement) {
  const auto contribute = [&] {
    const std::lock_guard lock(mutex_);
    agreeing_ = true;
    const Due due = LocalNotice();
    Position own{calls_ + 1, due, due == Due::kPreempted ? SignalWatch::last_signal() : 0};
    for (size_t i = 0; i < clocks_.size(); ++i) {
      own.pauses_us[i] = static_cast<uint64_t>(clocks_[i].last_pause_s() * kMicrosPerSecond);
    }
    return own.Encode();
  };
  const auto decide = [&](const std::vector<std::string>& positions) {
    Position most;
    for (const std::string& bytes : positions) {
      const Position position = Position::Decode(bytes);
      most = {std::max(most.call, position.call),
              most.due | position.due,
              std::max(most.signal, position.signal),
              {std::max(most.pauses_us[0], position.pauses_us[0]),
               std::max(most.pauses_us[1], position.pauses_us[1])}};
    }
    // At once, since it holds even if telling the others fails.
    Settle(agreement, most);
    return most.Encode();
  };
  joined_ = agreement;
  std::optional<Error> failure;
  try {
    Settle(agreement, Position::Decode(group_.Fork(agreement).RunRound(
                          "agreeing on the step to save", contribute, decide)));
  } catch (const std::exception& error) {
    failure.emplace(ErrorCode::kPeer,
                    fmt::format("a save by the clock or on a signal is put off, and will be tried "
                                "again: {}",
                                error.what()));
  }
  retry_pause_s_ = failure ? std::clamp(2 * retry_pause_s_, kFirstAgreementPauseSeconds,
                                        kLongestAgreementPauseSeconds)
                           : 0;
  since_agreement_ = {};
  const std::lock_guard lock(mutex_);
  // The loop has had its exception already if it was interrupted.
  if (!interrupted_.exchange(false) && settled_ != agreement) failure_ = failure;
  agreeing_ = false;
  changed_.notify_all();
}

void Trigger::Settle(uint64_t agreement, Position position) {
  const std::lock_guard lock(mutex_);
  if (agreement <= settled_) return;
  settled_ = agreement;
  settled_on_ = position;
  failure_.reset();
  if (position.due == Due::kNo) return;
  if (position.signal != 0) notice_signal_ = position.signal;
  agreed_[position.call] = agreed_[position.call] | position.due;
  for (size_t i = 0; i < clocks_.size(); ++i) {
    if (!Includes(position.due, kClockedTiers[i])) continue;
    clocks_[i].NoteSlowestPause(static_cast<double>(position.pauses_us[i]) / kMicrosPerSecond);
  }
  NoteMissedSaves();
}

bool Trigger::GraceIsOver() {
  const uint64_t terminations = signals_.unanswered_terminations();
  if (terminations == 0) since_termination_.reset();
  if (terminations == 0) return false;
  if (!since_termination_) {
    since_termination_.emplace();
    insisted_at_s_.reset();
    terminations_seen_ = terminations;
  }
  const double waited_s = since_termination_->Seconds();
  if (std::exchange(terminations_seen_, terminations) < terminations && waited_s > kEchoSeconds) {
    insisted_at_s_ = insisted_at_s_.value_or(waited_s);
  }
  if (saving_) return false;
  const double idle_s = std::min(waited_s, since_call_.Seconds());
  const double grace_s =
      options_.grace_s.value_or(std::max(kMinGraceSeconds, kGraceInGaps * longest_gap_s_));
  return idle_s > grace_s ||
         (insisted_at_s_ && std::min(idle_s, waited_s - *insisted_at_s_) > kInsistedGraceSeconds);
}

}  // namespace shardkeep
