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

// A call of Check, and what is due at it.
std::string EncodeDue(uint64_t call, Due due) {
  ByteWriter out;
  out.Varint(call);
  out.U8(static_cast<uint8_t>(due));
  return out.Take();
}

std::pair<uint64_t, Due> DecodeDue(const std::string& bytes) {
  ByteReader in(bytes);
  const uint64_t call = in.Varint();
  return {call, static_cast<Due>(in.U8())};
}

}  // namespace

Trigger::Trigger(Group group, const TriggerOptions& options)
    : group_(std::move(group)), options_(options), signals_(options.signals) {
  if (!options.signals.empty() || (options.period_s && group_.size() > 1)) {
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

// What this process knows to be due, and the processes have yet to agree on.
Due Trigger::LocalNotice() const {
  const bool is_agreed = std::ranges::any_of(
      agreed_, [](const auto& agreed) { return agreed.second == Due::kPreempted; });
  if (signals_.count() > signals_served_ && !is_agreed) return Due::kPreempted;
  const bool period_over = group_.rank() == 0 && options_.period_s && !saving_ && agreed_.empty() &&
                           since_save_.Seconds() >= *options_.period_s;
  return period_over ? Due::kYes : Due::kNo;
}

Due Trigger::Check() {
  std::unique_lock lock(mutex_);
  WaitUntil(changed_, lock, [this] { return !agreeing_; });
  ++calls_;
  longest_gap_s_ = std::max(longest_gap_s_, std::exchange(since_call_, {}).Seconds());
  if (failure_) std::rethrow_exception(failure_);

  Due due = Due::kNo;
  if (group_.size() == 1) {
    due = LocalNotice();
  } else if (const auto agreed = agreed_.extract(calls_)) {
    due = agreed.mapped();
  }
  if (due != Due::kNo) since_save_ = {};
  if (due == Due::kPreempted) {
    signals_served_ = signals_.count();
    SignalWatch::AnswerTerminations();
  }
  return due;
}

Trigger::Saving::Saving(Trigger& trigger) : trigger_(trigger) {
  const std::lock_guard lock(trigger_.mutex_);
  trigger_.saving_ = true;
}

Trigger::Saving::~Saving() {
  const std::lock_guard lock(trigger_.mutex_);
  trigger_.saving_ = false;
  trigger_.since_save_ = trigger_.since_call_ = {};
}

void Trigger::Watch() {
  const InterruptScope scope([this] {
    if (stopping_) Fail(ErrorCode::kCancelled, "the manager was closed");
  });
  // Each 128 processes lengthen the period, which bounds the rate of requests to the coordinator.
  const auto period = kInterruptPeriod * (1 + group_.size() / 128);
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, period, [this] { return stopping_.load(); })) {
    const bool terminates = GraceIsOver();
    const bool looks = group_.size() > 1 && !failure_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      if (terminates) {
        Log(LogLevel::kError,
            "SIGTERM came, and the program has not called `save` since. Exiting.");
        FinishPendingSaves();
        Terminate();
      }
      if (looks) LookForNotice();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure) continue;
    failure_ = failure;
    agreeing_ = false;
    changed_.notify_all();
  }
}

// How several processes agree on the call of Check at which to save. It runs on the trigger's
// thread, and never waits for the training loop.
//   1. A process that has had a signal, or process 0 at the end of a period, puts a notice into
//      the coordinator. The others poll for it.
//   2. Each that knows of the notice makes its next Check wait, and sends process 0 the number of
//      that call, and what it knows to be due.
//   3. Process 0 answers with the highest number, which no loop has passed, and the most urgent
//      thing that is due.
//   4. Each notes the answer and lets its loop go on. Check returns it on reaching that call.
//   5. Process 0 removes the notice. The next one has a new key.
void Trigger::LookForNotice() {
  const std::string key = group_.KeyFor(fmt::format("notice/{}", notices_));
  std::unique_lock lock(mutex_);
  const bool has_news = LocalNotice() != Due::kNo;
  lock.unlock();
  if (has_news) {
    group_.coordinator().Put(key, "1");
  } else if (!group_.coordinator().Get(key, {})) {
    return;
  }
  Agree();
  ++notices_;
  if (group_.rank() == 0) group_.coordinator().Remove(key);
}

// Steps 2 to 4.
void Trigger::Agree() {
  const std::string decision = group_.RunRound(
      "agreeing on the step to save",
      [this] {
        const std::lock_guard lock(mutex_);
        agreeing_ = true;
        return EncodeDue(calls_ + 1, LocalNotice());
      },
      [](const std::vector<std::string>& positions) {
        std::pair<uint64_t, Due> most;
        for (const std::string& position : positions) {
          const auto [call, due] = DecodeDue(position);
          most = {std::max(most.first, call), std::max(most.second, due)};
        }
        return EncodeDue(most.first, most.second);
      });
  const auto [call, due] = DecodeDue(decision);
  const std::lock_guard lock(mutex_);
  if (due != Due::kNo) agreed_[call] = std::max(agreed_[call], due);
  agreeing_ = false;
  changed_.notify_all();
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
