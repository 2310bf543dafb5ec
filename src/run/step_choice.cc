#include "run/step_choice.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "commit/pending.h"
#include "open/locate.h"

namespace shardkeep {
namespace {

// The error for a step that is not there lists this many of the newest.
constexpr size_t kStepsListedInError = 8;

[[noreturn]] void FailNoSuchStep(const RunDirectory& run, std::optional<int64_t> step) {
  const std::vector<int64_t> steps = run.Numbers();
  const size_t earlier = steps.size() - std::min(steps.size(), kStepsListedInError);
  std::vector<std::string> listed;
  if (earlier > 0) listed.push_back(fmt::format("{} earlier", earlier));
  for (size_t i = earlier; i < steps.size(); ++i) listed.push_back(std::to_string(steps[i]));
  const std::string passed_over = run.PassedOverWarning();
  Fail(ErrorCode::kNotFound, "{} has no step {}{}{}{}{}", run.location().Shown(),
       step ? std::to_string(*step) : "yet", steps.empty() ? "" : ". It has ",
       Abridged(listed, listed.size()), passed_over.empty() ? "" : ". ", passed_over);
}

int64_t ChooseBestStep(RunDirectory& run, Retention ranking) {
  ranking = run.Ranking(ranking);
  if (const std::optional<int64_t> best = run.Best(ranking)) return *best;
  if (run.Numbers().empty()) FailNoSuchStep(run, std::nullopt);
  Fail(ErrorCode::kNotFound, "no step of {} has a number for \"{}\", by which it ranks them",
       run.location().Shown(), Printable(ranking.metric));
}

// Of the steps that were last listed.
int64_t ChooseListedStep(RunDirectory& run, const StepChoice& choice, const Retention& ranking) {
  if (choice.kind == StepChoice::Kind::kNumber) {
    if (!run.Has(choice.number)) FailNoSuchStep(run, choice.number);
    return choice.number;
  }
  if (choice.kind == StepChoice::Kind::kBest) return ChooseBestStep(run, ranking);
  const std::optional<int64_t> latest = run.Latest();
  if (!latest) FailNoSuchStep(run, std::nullopt);
  run.WarnOfPassedOver();
  return *latest;
}

RunDirectory RunToChooseFrom(const Location& path) {
  std::optional<RunDirectory> run = RunAt(path);
  if (run) return std::move(*run);
  Fail(ErrorCode::kInvalid,
       "{} is one checkpoint, so there is no step to choose. Leave the step out, or name the "
       "folder of the run",
       path.Shown());
}

}  // namespace

StepChoice StepChoice::Parse(std::string_view text) {
  if (text == "latest") return {Kind::kLatest};
  if (text == "best") return {Kind::kBest};
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end()) return {Kind::kNumber, number};
  Fail(ErrorCode::kInvalid, R"(a step is a whole number, "best" or "latest", not "{}")",
       Printable(text));
}

int64_t ChooseStep(RunDirectory& run, const StepChoice& choice, const Retention& ranking) {
  run.Refresh();
  return ChooseListedStep(run, choice, ranking);
}

std::vector<int64_t> ChooseSteps(RunDirectory& run, const std::vector<std::string>& choices) {
  run.Refresh();
  std::set<int64_t> steps;
  for (const std::string& text : choices) {
    const bool takes_all = text == "all";
    steps.insert(ChooseListedStep(run, takes_all ? StepChoice() : StepChoice::Parse(text),
                                  {.has_mode = false}));
    if (takes_all) std::ranges::copy(run.Numbers(), std::inserter(steps, steps.end()));
  }
  return {steps.begin(), steps.end()};
}

std::optional<RunDirectory> RunAt(const Location& path) {
  WaitForSavesAt(path);
  const Place place = Locate(path);
  if (place.kind != PlaceKind::kRun) return std::nullopt;
  return RunDirectory(place.location, {});
}

std::vector<Location> StepsAt(const Location& path, const std::vector<std::string>& choices) {
  RunDirectory run = RunToChooseFrom(path);
  std::vector<Location> steps;
  for (const int64_t step : ChooseSteps(run, choices)) steps.push_back(run.Where(step));
  return steps;
}

Location StepAt(const Location& path, const std::optional<std::string>& choice) {
  if (!choice) return path;
  const StepChoice parsed = StepChoice::Parse(*choice);
  RunDirectory run = RunToChooseFrom(path);
  return run.Where(ChooseStep(run, parsed));
}

}  // namespace shardkeep
