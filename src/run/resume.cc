#include "run/resume.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "open/attempt.h"
#include "open/locate.h"
#include "open/version.h"
#include "record/file_names.h"

namespace shardkeep {
namespace {

// What a process reports in place of damage if process 0 sees the candidate and it does not.
constexpr std::string_view kNotVisible = "\n";
// What a report of values that are not finite starts with, unlike one of damage.
constexpr std::string_view kNotFiniteMark = "\t";
constexpr size_t kMostNamedAsSetAside = 5;

struct Candidate {
  int64_t number = 0;
  std::string name;       // In the folder.
  std::string label;      // For messages.
  StoredVersion version;  // As it was before any process tried it.
  bool is_finite = true;  // As far as is known.
  std::string local;      // An encoded LocalStep, if the local tier has it.
  bool is_stored = true;  // False if only the local tier has it.
};

// What there is to resume from. Only process 0 calls the functions.
struct Candidates {
  Location folder;
  std::string_view noun;
  std::function<std::vector<Candidate>(bool is_first_look)> list;  // Oldest first.
  // Null if nothing may move. Returns nothing if the step is no longer that version.
  std::function<std::optional<Location>(const Candidate&)> set_aside;
  TryLoad find_non_finite;                               // May be null. Every process calls it.
  std::function<Location(const LocalStep&)> open_local;  // Likewise.
};

// A local step is this job's alone, so nobody replaces it.
bool IsUnchanged(const Candidate& candidate) {
  return !candidate.is_stored || IsCurrent(candidate.version);
}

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
      return !has_peers_ || IsUnchanged(tried) ? Finish() : Restart(tried);
    }
    const std::vector<Candidate> listed = candidates_.list(/*is_first_look=*/false);
    if (std::ranges::count(listed, tried.name, &Candidate::name) == 0 || !IsUnchanged(tried)) {
      return Restart(tried);
    }
    if (const auto blind = std::ranges::find(faults, kNotVisible); blind != faults.end()) {
      Fail(ErrorCode::kStorage, "{} is not visible to process {}, though it is to process 0",
           tried.version.location.Shown(), blind - faults.begin());
    }
    const bool is_finite = untried_.back().is_finite = !fault->starts_with(kNotFiniteMark);
    const std::string problem = fault->substr(is_finite ? 0 : kNotFiniteMark.size());
    if (damaged_.empty()) first_problem_ = problem;
    damaged_.push_back(untried_.back());
    untried_.pop_back();
    if (untried_.empty()) {
      // A step that has come since may be intact.
      if (listed.back().name != damaged_.front().name) return Restart(tried);
      Fail(ErrorCode::kCorrupt,
           "every {} of {} is damaged{} ({} tried), so there is nothing to resume from, and "
           "nothing has been moved. The newest: {}",
           candidates_.noun, candidates_.folder.Shown(),
           candidates_.find_non_finite ? " or not finite" : "", damaged_.size(), first_problem_);
    }
    return Order(fmt::format("{} is {}, so falling back to {}: {}", damaged_.back().label,
                             is_finite ? "damaged" : "not finite", untried_.back().label, problem));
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
      if (next.is_stored) next.version = VersionAt(candidates_.folder / next.name);
      out.SignedVarint(next.number);
      out.String(next.name);
      out.String(next.label);
      out.Varint(next.version.is_gone ? 0 : 1);
      out.String(next.local);
    }
    return out.Take();
  }

  std::string Finish() {
    untried_.clear();
    std::erase_if(damaged_, [](const Candidate& each) { return !each.is_stored; });
    if (!candidates_.set_aside || damaged_.empty()) return Order("");
    std::vector<std::string> places;
    places.reserve(damaged_.size());
    const auto warning = [&] {
      return places.empty()
                 ? ""
                 : "set aside, and not deleted: " + Abridged(places, kMostNamedAsSetAside);
    };
    for (const Candidate& each : damaged_) {
      const std::optional<Location> place = candidates_.set_aside(each);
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

// Step 2 below. Returns what is wrong, or nothing. `local` is as in Candidate.
std::string TryCandidate(const Candidates& candidates, Location location, std::string_view local,
                         const TryLoad& try_load) {
  if (!local.empty()) {
    const LocalStep step = LocalStep::Decode(local);
    try {
      location = candidates.open_local(step);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kCorrupt && error.code() != ErrorCode::kNotFound) throw;
      // With no record anywhere, a durable step may still open by its other files.
      if (step.durable_name.empty()) return error.what();
    }
  }
  if (candidates.find_non_finite) {
    const std::optional<std::string> found = candidates.find_non_finite(location);
    if (found) return fmt::format("{}{}", kNotFiniteMark, *found);
  }
  return try_load(location).value_or("");
}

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
    const std::string local(in.String());
    order = group.RunRound(
        phase,
        [&] {
          const bool must_see_it = group.rank() != 0 && leader_sees_it && local.empty();
          if (must_see_it && !location.store->Stat(location.path)) return std::string(kNotVisible);
          return TryCandidate(candidates, location, local, try_load);
        },
        [&](const std::vector<std::string>& faults) { return search.Continue(faults); });
  }
}

// Nothing for the newest, whichever that is.
std::optional<int64_t> WishedStep(RunDirectory& run, const ResumeWishes& wishes) {
  if (!wishes.step) return std::nullopt;
  const StepChoice& choice = *wishes.step;
  const std::vector<LocalStep>& local = wishes.local_steps;
  if (choice.kind == StepChoice::Kind::kNumber) {
    if (std::ranges::count(local, choice.number, &LocalStep::number) > 0) return choice.number;
  } else if (!run.Latest()) {
    return std::nullopt;  // A script that always asks for the best step must be able to start.
  }
  const int64_t chosen = ChooseStep(run, choice, wishes.ranking);
  const bool takes_local = choice.kind == StepChoice::Kind::kLatest && !local.empty();
  return takes_local ? std::max(chosen, local.back().number) : chosen;
}

std::vector<Candidate> StepsToResumeFrom(RunDirectory& run, const ResumeWishes& wishes, bool warn) {
  run.Refresh();
  if (warn) run.WarnOfPassedOver();
  const std::optional<int64_t> wished = WishedStep(run, wishes);
  std::map<int64_t, Candidate> all;
  for (const int64_t step : run.Numbers()) {
    all[step] = {step, std::string(BaseName(run.Where(step).path)), fmt::format("step {}", step)};
  }
  for (const LocalStep& local : wishes.local_steps) {
    const int64_t step = local.number;
    if (local.durable_name.empty()) {
      const std::string label = fmt::format("local step {}", step);
      all.try_emplace(step, Candidate{step, label, label, {}, true, local.Encode(), false});
    } else if (all.contains(step)) {
      all[step].local = local.Encode();
    }
  }
  std::vector<Candidate> steps;
  for (auto& [step, candidate] : all) {
    if (wished && (wishes.find_non_finite ? step > *wished : step != *wished)) continue;
    steps.push_back(std::move(candidate));
  }
  return steps;
}

// On process 0, once an earlier step than the latest has been loaded on purpose. The oldest goes
// first, so that a job that is killed meanwhile and then resumes as usual still finds the latest.
std::string AbandonStepsAfter(RunDirectory& run, int64_t step, bool may_move) {
  std::vector<std::string> later;
  for (const int64_t number : run.Numbers()) {
    if (number <= step) continue;
    const std::optional<Location> place =
        may_move ? run.SetStepAside(number, VersionAt(run.Where(number)), kAbandonedLabel)
                 : run.Where(number);
    if (place) later.push_back(Printable(BaseName(place->path)));
  }
  if (later.empty()) return "";
  return fmt::format("going back to step {} of {}, as asked. The later steps {}: {}", step,
                     run.location().Shown(), may_move ? "are set aside, and not deleted" : "stay",
                     Abridged(later, kMostNamedAsSetAside));
}

}  // namespace

std::optional<int64_t> ResumeNewest(RunDirectory& run, Group& group, bool may_move,
                                    const TryLoad& try_load, const ResumeWishes& wishes) {
  Candidates steps{
      run.location(),
      wishes.step ? "chosen step" : "step",
      [&](bool is_first_look) { return StepsToResumeFrom(run, wishes, is_first_look); },
      nullptr,
      wishes.find_non_finite,
      wishes.open_local};
  if (may_move) {
    steps.set_aside = [&](const Candidate& step) {
      return run.SetStepAside(step.number, step.version,
                              step.is_finite ? kDamagedLabel : kNotFiniteLabel);
    };
  }
  const std::optional<int64_t> step = LoadNewest(steps, group, try_load);
  if (!step || !wishes.step) return step;
  const std::string warning = group.RunRound(
      "going back to an earlier step", NoMessage,
      [&](const auto& /*nothing*/) { return AbandonStepsAfter(run, *step, may_move); });
  if (!warning.empty()) Log(LogLevel::kWarning, warning);
  return step;
}

std::optional<int64_t> LoadStartingPoint(const Location& source, Group& group,
                                         const TryLoad& try_load, const TryLoad& find_non_finite) {
  // The answer is the path of the run that `source` means, or nothing for one checkpoint.
  const std::string run_path =
      group.RunRound("looking at `start_from`", NoMessage, [&](const auto& /*nothing*/) {
        try {
          const std::optional<RunDirectory> run = RunAt(source);
          if (run) NewestStep(run->location());  // It refuses one that has no step.
          return run ? "/" + run->location().path : "";
        } catch (const Error& error) {
          throw Explained(error, "the run has no step, and cannot begin at `start_from`: ");
        }
      });
  if (!run_path.empty()) {
    RunDirectory run({source.store, run_path.substr(1)}, {});
    ResumeWishes wishes;
    wishes.find_non_finite = find_non_finite;
    return ResumeNewest(run, group, /*may_move=*/false, try_load, wishes);
  }
  const std::string name(BaseName(source.path));
  const auto list = [&](bool /*is_first_look*/) {
    return std::vector{Candidate{0, name, Printable(name)}};
  };
  LoadNewest({source.Parent(), "chosen checkpoint", list, nullptr, find_non_finite}, group,
             try_load);
  const std::optional<StepName> step = ParseStepName(name);
  return step ? std::optional(step->number) : std::nullopt;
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
