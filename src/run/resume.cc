#include "run/resume.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "open/attempt.h"
#include "open/version.h"

namespace shardkeep {
namespace {

// What a process reports in place of damage if process 0 sees the candidate and it does not.
constexpr std::string_view kNotVisible = "\n";

struct Candidate {
  int64_t number = 0;
  std::string name;       // In the folder.
  std::string label;      // For messages.
  StoredVersion version;  // As it was before any process tried it.
};

// What there is to resume from. Only process 0 calls the functions.
struct Candidates {
  Location folder;
  std::string_view noun;
  std::function<std::vector<Candidate>(bool is_first_look)> list;  // Oldest first.
  // Null if nothing may move. Returns nothing if the step is no longer that version.
  std::function<std::optional<Location>(int64_t number, const StoredVersion&)> set_aside;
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
    const Candidate tried = untried_.back();
    if (fault == faults.end()) {
      // Each process has loaded one whole version, but an overwrite may have come between two.
      return !has_peers_ || IsCurrent(tried.version) ? Finish() : Restart(tried);
    }
    const std::vector<Candidate> listed = candidates_.list(/*is_first_look=*/false);
    if (std::ranges::count(listed, tried.name, &Candidate::name) == 0 ||
        !IsCurrent(tried.version)) {
      return Restart(tried);
    }
    if (const auto blind = std::ranges::find(faults, kNotVisible); blind != faults.end()) {
      Fail(ErrorCode::kStorage, "{} is not visible to process {}, though it is to process 0",
           tried.version.location.Shown(), blind - faults.begin());
    }
    if (damaged_.empty()) first_problem_ = *fault;
    damaged_.push_back(untried_.back());
    untried_.pop_back();
    if (untried_.empty()) {
      // A step that has come since may be intact.
      if (listed.back().name != damaged_.front().name) return Restart(tried);
      Fail(ErrorCode::kCorrupt,
           "every {} of {} is damaged ({} tried), so there is nothing to resume from, and nothing "
           "has been moved. The newest: {}",
           candidates_.noun, candidates_.folder.Shown(), damaged_.size(), first_problem_);
    }
    return Order(fmt::format("{} is damaged, so falling back to {}: {}", damaged_.back().label,
                             untried_.back().label, *fault));
  }

 private:
  // One that has been deleted or replaced is not damaged, and a newer one has probably come.
  std::string Restart(const Candidate& changed, const std::string& warning = "") {
    const std::string label = changed.label;
    untried_ = candidates_.list(/*is_first_look=*/false);
    damaged_.clear();
    if (untried_.empty() || ++attempts_ > kMaxReadAttempts) {
      Fail(ErrorCode::kNotFound, "{} of {} was removed or replaced while it was being loaded",
           label, candidates_.folder.Shown());
    }
    return Order(warning);
  }

  // A warning for every process to log, and the candidate to try next, if there is one.
  std::string Order(const std::string& warning) {
    ByteWriter out;
    out.String(warning);
    if (!untried_.empty()) {
      Candidate& next = untried_.back();
      next.version = VersionAt(candidates_.folder / next.name);
      out.SignedVarint(next.number);
      out.String(next.name);
      out.String(next.label);
      out.Varint(next.version.is_gone ? 0 : 1);
    }
    return out.Take();
  }

  std::string Finish() {
    untried_.clear();
    if (!candidates_.set_aside || damaged_.empty()) return Order("");
    std::vector<std::string> places;
    places.reserve(damaged_.size());
    const auto warning = [&] {
      return places.empty() ? "" : "set aside as damaged, and not deleted: " + Abridged(places, 5);
    };
    for (const Candidate& each : damaged_) {
      const std::optional<Location> place = candidates_.set_aside(each.number, each.version);
      if (!place) return Restart(each, warning());
      places.push_back(place->Shown());
    }
    return Order(warning());
  }

  const Candidates& candidates_;
  bool has_peers_;
  std::vector<Candidate> untried_;
  std::vector<Candidate> damaged_;
  std::string first_problem_;
  int attempts_ = 1;
};

// Returns the number of the candidate that every process has loaded. The search goes in rounds,
// each a message from every process to process 0, and its answer.
//   1. Process 0 lists the candidates, names the newest, and notes its version.
//   2. Every process tries to load it, and reports what damage it met, if any.
//   3. If another job has deleted or replaced it meanwhile, the search starts afresh.
//   4. Otherwise, if any met damage, it is damaged, and the one before it is named. Back to 2.
//   5. Once all have loaded the same one, process 0 sets the damaged ones aside, if it may and they
//      are still those versions, and names none, which ends the search.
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
          if (group.rank() != 0 && leader_sees_it && !location.store->Stat(location.path)) {
            return std::string(kNotVisible);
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
  if (may_move) {
    steps.set_aside = [&](int64_t step, const StoredVersion& version) {
      return run.SetAsideAsDamaged(step, version);
    };
  }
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
