#include "run/resume.h"

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// How often the step being tried may be deleted by the run's writer before a reader gives up.
constexpr int kMaxRestarts = 20;

// Process 0's side: which step to try next, given how the last went.
class Search {
 public:
  Search(RunDirectory& run, bool may_move) : run_(run), may_move_(may_move) {}

  std::string Start() {
    run_.Refresh();
    untried_ = run_.Numbers();
    if (!run_.passed_over().empty()) {
      Log(LogLevel::kWarning,
          fmt::format(
              "in {}, not resuming from {}: of another prefix, or not known to be committed",
              run_.location().Shown(), Abridged(run_.passed_over(), 5)));
    }
    return Order("");
  }

  // `faults` has one entry for each process, which is empty if it has loaded the step.
  std::string Continue(const std::vector<std::string>& faults) {
    const auto fault = std::ranges::find_if_not(faults, &std::string::empty);
    if (fault == faults.end()) return Finish();
    run_.Refresh();
    if (!run_.Has(untried_.back())) return Restart();
    if (damaged_.empty()) first_fault_ = *fault;
    damaged_.push_back(untried_.back());
    untried_.pop_back();
    if (untried_.empty()) {
      Fail(
          ErrorCode::kCorrupt,
          "every step of {} is damaged ({} tried), so there is nothing to resume from, and nothing "
          "has been moved. The newest: {}",
          run_.location().Shown(), damaged_.size(), first_fault_);
    }
    return Order(fmt::format("step {} is damaged, so falling back to step {}: {}", damaged_.back(),
                             untried_.back(), *fault));
  }

 private:
  // A step that is no longer listed is not damaged: a newer one has probably taken its place.
  std::string Restart() {
    const int64_t gone = untried_.back();
    untried_ = run_.Numbers();
    damaged_.clear();
    if (untried_.empty() || ++restarts_ > kMaxRestarts) {
      Fail(ErrorCode::kNotFound, "step {} of {} was removed while it was being loaded", gone,
           run_.location().Shown());
    }
    return Order("");
  }

  // A warning for every process to log, and the step to try next, if there is one.
  std::string Order(const std::string& warning) const {
    ByteWriter out;
    out.String(warning);
    if (!untried_.empty()) {
      out.SignedVarint(untried_.back());
      out.String(BaseName(run_.Where(untried_.back()).path));
    }
    return out.Take();
  }

  std::string Finish() {
    untried_.clear();
    if (!may_move_ || damaged_.empty()) return Order("");
    std::vector<std::string> places;
    places.reserve(damaged_.size());
    for (const int64_t step : damaged_) places.push_back(run_.SetAsideAsDamaged(step).Shown());
    return Order("set aside as damaged, and not deleted: " + Abridged(places, 5));
  }

  RunDirectory& run_;
  bool may_move_;
  std::vector<int64_t> untried_;
  std::vector<int64_t> damaged_;
  std::string first_fault_;
  int restarts_ = 0;
};

}  // namespace

std::optional<int64_t> ResumeNewest(RunDirectory& run, Group& group, bool may_move,
                                    const TryLoad& try_load) {
  Search search(run, may_move);
  std::string order = group.Exchange(
      "listing the steps", [] { return std::string(); },
      [&](const auto& /*nothing*/) { return search.Start(); });
  for (std::optional<int64_t> step;;) {
    ByteReader in(order);
    if (const std::string warning(in.String()); !warning.empty()) Log(LogLevel::kWarning, warning);
    if (in.remaining() == 0) return step;
    step = in.SignedVarint();
    const Location location = run.location() / in.String();
    order = group.Exchange(
        fmt::format("loading step {}", *step),
        [&] {
          // A step that process 0 lists and this one cannot see is not damaged.
          if (group.rank() != 0 && !location.store->Stat(location.path)) {
            Fail(ErrorCode::kStorage, "{} is not visible here, though it is to process 0",
                 location.Shown());
          }
          return try_load(location).value_or("");
        },
        [&](const std::vector<std::string>& faults) { return search.Continue(faults); });
  }
}

}  // namespace shardkeep
