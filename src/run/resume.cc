#include "run/resume.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// How often the step being tried may be deleted by the run's writer before a reader gives up.
constexpr int kMaxRestarts = 20;

struct Candidate {
  int64_t number = 0;
  std::string name;   // In the folder.
  std::string label;  // For messages.

  bool operator==(const Candidate&) const = default;
};

// What there is to resume from. Only process 0 calls the functions.
struct Candidates {
  Location folder;
  std::string_view noun;
  std::function<std::vector<Candidate>(bool is_first_look)> list;  // Oldest first.
  std::function<Location(int64_t number)> set_aside;               // Null if nothing may move.
};

// Process 0's side: which to try next, given how the last went.
class Search {
 public:
  Search(const Candidates& candidates, bool has_peers)
      : candidates_(candidates), has_peers_(has_peers) {}

  std::string Start() {
    untried_ = candidates_.list(/*is_first_look=*/true);
    return Order("");
  }

  // `faults` has one entry for each process, which is empty if it has loaded the candidate.
  std::string Continue(const std::vector<std::string>& faults) {
    const auto fault = std::ranges::find_if_not(faults, &std::string::empty);
    if (fault == faults.end()) return Finish();
    std::vector<Candidate> listed = candidates_.list(/*is_first_look=*/false);
    if (std::ranges::count(listed, untried_.back()) == 0) return Restart(std::move(listed));
    if (damaged_.empty()) first_problem_ = *fault;
    damaged_.push_back(untried_.back());
    untried_.pop_back();
    if (untried_.empty()) {
      Fail(ErrorCode::kCorrupt,
           "every {} of {} is damaged ({} tried), so there is nothing to resume from, and nothing "
           "has been moved. The newest: {}",
           candidates_.noun, candidates_.folder.Shown(), damaged_.size(), first_problem_);
    }
    return Order(fmt::format("{} is damaged, so falling back to {}: {}", damaged_.back().label,
                             untried_.back().label, *fault));
  }

 private:
  // One that is no longer listed is not damaged: a newer one has probably taken its place.
  std::string Restart(std::vector<Candidate> listed) {
    const std::string gone = untried_.back().label;
    untried_ = std::move(listed);
    damaged_.clear();
    if (untried_.empty() || ++restarts_ > kMaxRestarts) {
      Fail(ErrorCode::kNotFound, "{} of {} was removed while it was being loaded", gone,
           candidates_.folder.Shown());
    }
    return Order("");
  }

  // A warning for every process to log, and the candidate to try next, if there is one.
  std::string Order(const std::string& warning) const {
    ByteWriter out;
    out.String(warning);
    if (!untried_.empty()) {
      const Candidate& next = untried_.back();
      const Location location = candidates_.folder / next.name;
      out.SignedVarint(next.number);
      out.String(next.name);
      out.String(next.label);
      out.Varint(has_peers_ && location.store->Stat(location.path) ? 1 : 0);
    }
    return out.Take();
  }

  std::string Finish() {
    untried_.clear();
    if (!candidates_.set_aside || damaged_.empty()) return Order("");
    std::vector<std::string> places;
    places.reserve(damaged_.size());
    for (const Candidate& each : damaged_) {
      places.push_back(candidates_.set_aside(each.number).Shown());
    }
    return Order("set aside as damaged, and not deleted: " + Abridged(places, 5));
  }

  const Candidates& candidates_;
  bool has_peers_;
  std::vector<Candidate> untried_;
  std::vector<Candidate> damaged_;
  std::string first_problem_;
  int restarts_ = 0;
};

// Returns the number of the candidate that every process has loaded. The search goes in rounds,
// each a message from every process to process 0, and its answer.
//   1. Process 0 lists the candidates, and names the newest.
//   2. Every process tries to load it, and reports what damage it met, if any.
//   3. If any met damage, process 0 lists again. A candidate that is still there is damaged, and
//      the one before it is named. If it has gone, the search starts afresh. Back to 2.
//   4. Once all have loaded the same one, process 0 sets the damaged ones aside, if it may, and
//      names none, which ends the search.
std::optional<int64_t> LoadNewest(const Candidates& candidates, Group& group,
                                  const TryLoad& try_load) {
  Search search(candidates, /*has_peers=*/group.size() > 1);
  std::string order = group.RunRound(
      fmt::format("listing the {}s", candidates.noun), [] { return std::string(); },
      [&](const auto& /*nothing*/) { return search.Start(); });
  for (std::optional<int64_t> number;;) {
    ByteReader in(order);
    if (const std::string warning(in.String()); !warning.empty()) Log(LogLevel::kWarning, warning);
    if (in.remaining() == 0) return number;
    number = in.SignedVarint();
    const Location location = candidates.folder / in.String();
    const std::string phase = fmt::format("loading {}", in.String());
    const bool leader_sees_it = in.Varint() != 0;
    order = group.RunRound(
        phase,
        [&] {
          // If process 0 sees the step and this one does not, the storage is to blame.
          if (group.rank() != 0 && leader_sees_it && !location.store->Stat(location.path)) {
            Fail(ErrorCode::kStorage, "{} is not visible here, though it is to process 0",
                 location.Shown());
          }
          return try_load(location).value_or("");
        },
        [&](const std::vector<std::string>& faults) { return search.Continue(faults); });
  }
}

std::vector<Candidate> ListSteps(RunDirectory& run, bool warn) {
  run.Refresh();
  if (warn && !run.passed_over().empty()) {
    Log(LogLevel::kWarning,
        fmt::format("in {}, not resuming from {}: of another prefix, or not known to be committed",
                    run.location().Shown(), Abridged(run.passed_over(), 5)));
  }
  std::vector<Candidate> steps;
  for (const int64_t step : run.Numbers()) {
    steps.push_back(
        {step, std::string(BaseName(run.Where(step).path)), fmt::format("step {}", step)});
  }
  return steps;
}

}  // namespace

std::optional<int64_t> ResumeNewest(RunDirectory& run, Group& group, bool may_move,
                                    const TryLoad& try_load) {
  Candidates steps{run.location(), "step",
                   [&](bool is_first_look) { return ListSteps(run, is_first_look); }, nullptr};
  if (may_move) steps.set_aside = [&](int64_t step) { return run.SetAsideAsDamaged(step); };
  return LoadNewest(steps, group, try_load);
}

bool LoadNewestOf(const Location& folder, const std::vector<std::string>& names, Group& group,
                  const TryLoad& try_load) {
  std::vector<Candidate> listed;
  listed.reserve(names.size());
  for (const std::string& name : names)
    listed.push_back({std::ssize(listed), name, Printable(name)});
  const Candidates checkpoints{folder, "checkpoint", [&](bool /*is_first_look*/) { return listed; },
                               nullptr};
  return LoadNewest(checkpoints, group, try_load).has_value();
}

}  // namespace shardkeep
