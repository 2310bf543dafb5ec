// The rules for which steps of a run are kept. These functions only decide, and do no I/O:
// RunDirectory gathers the facts, and the manager or `shardkeep gc` deletes the steps.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shardkeep {

// Which steps stay: the union of what the rules keep, and always the newest. With no rule, all do.
struct Retention {
  std::optional<int64_t> newest;     // This many of the newest.
  std::optional<int64_t> multiple;   // Those whose number is a multiple of this.
  std::optional<int64_t> best;       // This many of the best by `metric`.
  std::optional<double> interval_s;  // The oldest, and then one whenever this much time has passed.
  std::string metric;
  bool higher_is_better = false;
  bool has_mode = true;  // False if nobody has said whether higher is better.

  bool keeps_all() const { return !newest && !multiple && !best && !interval_s; }

  bool operator==(const Retention&) const = default;

  // These rules, with the ranking that a run remembers for what they leave open.
  Retention RankedAs(const Retention& remembered) const;
  bool RanksLike(const Retention& other) const {
    return metric == other.metric && higher_is_better == other.higher_is_better;
  }
  // "the lowest loss".
  std::string RankingText() const;

  // As the manager's arguments: "keep=3, keep_every=1000".
  std::string Text() const;

  // Throws kInvalid for a rule that makes no sense.
  void Check() const;
};

// What the rules need to know of a committed step.
struct StepFacts {
  int64_t number = 0;
  int64_t committed_ns = 0;
  std::optional<double> score;  // Nothing if the metric is absent or NaN, which ranks worst.
  bool unreadable = false;  // Its time and score are unknown, so no rule that uses them drops it.
  bool has_metrics = false;
};

// Whether a step that is dated `elapsed_s` after an earlier step starts a new interval. So does one
// that is dated well before it: then a clock was wrong, and timing must start afresh.
bool IsIntervalOver(double elapsed_s, double interval_s);

// The number at the key `metric` of a JSON object, unless it is NaN.
std::optional<double> ScoreIn(const std::string& metrics, const std::string& metric);

// These take steps by ascending number.

// The numbers of the steps that no rule keeps, ascending.
std::vector<int64_t> ExpiredSteps(std::span<const StepFacts> steps, const Retention& retention);

// Of the steps that have a score. A tie goes to the newer one.
std::optional<int64_t> BestStep(std::span<const StepFacts> steps, const Retention& retention);

}  // namespace shardkeep
