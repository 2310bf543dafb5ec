#include "tools/convert/average.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/pending.h"
#include "open/locate.h"
#include "open/steps.h"
#include "run/step_choice.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// Keeps the message about trees that differ to a few lines.
constexpr size_t kMismatchesListed = 6;

std::vector<Location> LastSteps(const std::vector<Location>& sources, uint64_t count) {
  if (sources.size() != 1 || count == 0) {
    Fail(ErrorCode::kInvalid, "the last N steps are those of one run, and N is at least 1");
  }
  WaitForSavesAt(sources[0]);
  const Place run = Locate(sources[0]);
  if (run.kind != PlaceKind::kRun) {
    Fail(ErrorCode::kInvalid, "{} is one checkpoint. For the last steps, name the folder of a run",
         run.location.Shown());
  }
  // It refuses a run with no step, or with no prefix of its own.
  const Place newest = NewestStep(run.location);
  if (!newest.warning.empty()) Log(LogLevel::kWarning, newest.warning);
  const std::string prefix = ParseStepName(BaseName(newest.location.path)).value().prefix;
  std::vector<Location> steps;
  // A listing is exact only about its newest step. Two that agree are about the others too.
  for (int listings = 0; listings < kMaxReadAttempts; ++listings) {
    const std::vector<Location> before = std::exchange(steps, {});
    for (const Step& step : ListSteps(run.location)) {
      if (step.state == StepState::kCommitted && step.prefix == prefix)
        steps.push_back(run.location / step.name);
    }
    const bool agree = std::ranges::equal(steps, before, {}, &Location::path, &Location::path);
    if (steps.size() >= count || agree) break;
  }
  if (steps.size() < count) {
    Fail(ErrorCode::kNotFound, "the run {} has only {}, so there are no last {}",
         run.location.Shown(), Counted(steps.size(), "committed step", "committed steps"), count);
  }
  steps.erase(steps.begin(), steps.end() - static_cast<ptrdiff_t>(count));
  return steps;
}

// Scaled by a power of two, which is exact, so that no product overflows or vanishes.
std::vector<double> CheckedWeights(std::vector<double> weights, size_t count) {
  if (weights.empty()) weights.assign(count, 1);
  if (weights.size() != count) {
    Fail(ErrorCode::kInvalid, "there {} for {}. Give one for each",
         weights.size() == 1 ? "is 1 weight" : fmt::format("are {} weights", weights.size()),
         Counted(count, "checkpoint", "checkpoints"));
  }
  const auto is_bad = [](double weight) { return !std::isfinite(weight) || weight < 0; };
  if (std::ranges::any_of(weights, is_bad) || std::ranges::max(weights) == 0) {
    Fail(ErrorCode::kInvalid, "the weights must be finite and not negative, and not all zero");
  }
  const int exponent = std::ilogb(std::ranges::max(weights));
  for (double& weight : weights) weight = std::ldexp(weight, -exponent);
  return weights;
}

// The run and the number of a step, or of the step that holds an item.
std::optional<std::pair<std::string, int64_t>> StepOf(const Location& location) {
  for (const Location& step : {location, location.Parent()}) {
    if (const std::optional<StepName> name = ParseStepName(BaseName(step.path))) {
      return std::pair((step.Parent() / name->prefix).Url(), name->number);
    }
  }
  return std::nullopt;
}

// By step number if all are of one run, then by time if all have one, then by place in the list.
size_t Newest(const std::vector<Checkpoint>& sources) {
  std::set<std::optional<std::string>> runs;
  for (const Checkpoint& source : sources) {
    const auto step = StepOf(source.location);
    runs.insert(step ? std::optional(step->first) : std::nullopt);
  }
  const bool has_times = std::ranges::count(sources, 0, &Checkpoint::committed_ns) == 0;
  const auto age = [&](const Checkpoint& source) {
    const auto step = StepOf(source.location);
    return std::pair(runs.size() == 1 && step ? step->second : 0,
                     has_times ? source.committed_ns : 0);
  };
  return sources.rend() - std::ranges::max_element(sources.rbegin(), sources.rend(), {}, age) - 1;
}

// What holds no data, or belongs to one process, need not be in every source.
bool MustAgree(const Leaf& leaf) {
  return leaf.kind != LeafKind::kNone && leaf.kind != LeafKind::kEmpty &&
         leaf.kind != LeafKind::kStatic && !PerProcessDepth(leaf.path);
}

bool IsAveraged(const Leaf& leaf) {
  const DTypeClass kind = ClassOf(leaf.array.zarr.dtype);
  return leaf.kind == LeafKind::kArray && MustAgree(leaf) &&
         (kind == DTypeClass::kFloating || kind == DTypeClass::kComplex);
}

bool Agree(const Leaf& a, const Leaf& b, bool has_dtype) {
  if (IsAveraged(a) != IsAveraged(b)) return false;
  const auto has_shape = [](const Leaf& leaf) {
    return leaf.kind == LeafKind::kArray && leaf.array.form != ArrayForm::kBytes;
  };
  if (has_shape(a) && has_shape(b) && a.array.zarr.shape != b.array.zarr.shape) return false;
  if (!IsAveraged(a) || a.array.zarr.dtype == b.array.zarr.dtype) return true;
  // A Python float becomes an array in its first step through JAX.
  const bool is_open = has_dtype || !TakesFloatingCast(a) || !TakesFloatingCast(b);
  return is_open && ClassOf(a.array.zarr.dtype) == DTypeClass::kFloating &&
         ClassOf(b.array.zarr.dtype) == DTypeClass::kFloating;
}

// For each leaf of `newest`, that of `other`.
std::vector<const Leaf*> Counterparts(const Checkpoint& newest, const Checkpoint& other,
                                      bool has_dtype) {
  std::vector<const Leaf*> paired = PairLeaves(newest.leaves, other.leaves);
  std::vector<std::string> lines;
  for (size_t i = 0; i < paired.size(); ++i) {
    const Leaf& leaf = newest.leaves[i];
    if (paired[i] == nullptr ? !MustAgree(leaf) : Agree(*paired[i], leaf, has_dtype)) continue;
    lines.push_back(paired[i] == nullptr
                        ? Shown(leaf.path) + ": only in the second"
                        : fmt::format("{}: {} in the first, {} in the second", Shown(leaf.path),
                                      Describe(*paired[i]), Describe(leaf)));
  }
  const std::set<const Leaf*> taken(paired.begin(), paired.end());
  for (const Leaf& leaf : other.leaves) {
    if (MustAgree(leaf) && !taken.contains(&leaf))
      lines.push_back(Shown(leaf.path) + ": only in the first");
  }
  if (lines.empty()) return paired;
  Fail(ErrorCode::kMismatch,
       "cannot average {} and {}, which differ in {}:\n  {}\nSelect the leaves that they share. "
       "Floating types may differ if a dtype is given.",
       other.location.Shown(), newest.location.Shown(), Counted(lines.size(), "leaf", "leaves"),
       Abridged(lines, kMismatchesListed, "\n  "));
}

ConvertReport AverageOnce(const std::vector<Location>& sources, const Location& out,
                          const AverageOptions& options, ReadAttempt& attempt) {
  const std::vector<double> weights = CheckedWeights(options.weights, sources.size());
  ConvertReport report;
  std::vector<Checkpoint> opened;
  opened.reserve(sources.size());
  for (const Location& source : sources)
    opened.push_back(OpenSource(source, out, options, attempt, report));
  const Checkpoint& newest = opened[Newest(opened)];

  Contents contents = PlanOutput(newest, out, options);
  contents.metrics.clear();  // Nobody has measured the mean.
  std::vector<Mean> means(newest.leaves.size());
  for (size_t i = 0; i < means.size(); ++i) {
    contents.leaves[i].array.tie = 0;  // What is tied in the newest source may not be in another.
    means[i] = {.dtype = contents.leaves[i].array.zarr.dtype,
                .copied = {&newest, &newest.leaves[i]}};
  }
  for (size_t k = 0; k < opened.size(); ++k) {
    const std::vector<const Leaf*> leaves =
        Counterparts(newest, opened[k], options.dtype.has_value());
    // A checkpoint with no weight is not read, so not even its NaNs count.
    for (size_t i = 0; i < means.size() && weights[k] > 0; ++i) {
      if (IsAveraged(newest.leaves[i]))
        means[i].terms.push_back({{&opened[k], leaves[i]}, weights[k]});
    }
  }
  WriteOutput(std::move(contents), *MeanProducer(std::move(means)), out, options, attempt, report);
  return report;
}

}  // namespace

ConvertReport Average(const std::vector<Location>& sources, const Location& out,
                      const AverageOptions& options) {
  const bool has_steps = !options.steps.empty();
  if (has_steps && (options.last || sources.size() != 1)) {
    Fail(ErrorCode::kInvalid, "chosen steps are those of one run, in place of its last N");
  }
  if (!options.last && !has_steps && sources.size() < 2) {
    Fail(ErrorCode::kInvalid,
         "an average needs two or more checkpoints, or a run and how many of its last steps");
  }
  const auto choose = [&] {
    if (has_steps) return StepsAt(sources[0], options.steps);
    return options.last ? LastSteps(sources, *options.last) : sources;
  };
  ConvertReport report;
  ReadChosenSteps(choose(), choose, [&](const std::vector<Location>& chosen) {
    ReadConsistently(
        [&](ReadAttempt& attempt) { report = AverageOnce(chosen, out, options, attempt); });
  });
  return report;
}

}  // namespace shardkeep
