#include "run/retention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/clock.h"
#include "base/error.h"
#include "base/json_cursor.h"
#include "base/text.h"
#include "base/units.h"

namespace shardkeep {
namespace {

// Clocks that are kept in step differ by far less than this, and one that is not by far more.
constexpr double kClockSkewSeconds = 300;

// Positions in `steps`, best first.
std::vector<size_t> Ranked(std::span<const StepFacts> steps, const Retention& retention) {
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) {
    const double score = steps[i].score.value_or(0);
    return std::tuple(steps[i].score.has_value(), retention.higher_is_better ? score : -score, i);
  });
  return order;
}

// Each kept step is timed from the one kept before it, so deleting the others changes nothing.
void KeepOnePerInterval(std::span<const StepFacts> steps, double interval_s,
                        std::vector<bool>& kept) {
  std::optional<double> last_s;
  for (size_t i = 0; i < steps.size(); ++i) {
    const double time_s = static_cast<double>(steps[i].committed_ns) / kNanosPerSecond;
    if (steps[i].unreadable || (last_s && !IsIntervalOver(time_s - *last_s, interval_s))) continue;
    kept[i] = true;
    last_s = time_s;
  }
}

}  // namespace

void Retention::Check() const {
  for (const auto& [name, count] : {std::pair("keep", newest), std::pair("keep_every", multiple),
                                    std::pair("keep_best", best)}) {
    if (count && *count < 1)
      Fail(ErrorCode::kInvalid, "{} must be at least 1, not {}", name, *count);
  }
  if (interval_s && !(*interval_s > 0)) {
    Fail(ErrorCode::kInvalid, "keep_interval must be a positive length of time");
  }
  if (best && metric.empty()) {
    Fail(ErrorCode::kInvalid, "keep_best needs best_metric, the name of the metric to rank by");
  }
}

Retention Retention::RankedAs(const Retention& remembered) const {
  Retention rules = *this;
  if (metric.empty()) rules.metric = remembered.metric;
  if (!has_mode && rules.metric == remembered.metric)
    rules.higher_is_better = remembered.higher_is_better;
  rules.has_mode = true;
  return rules;
}

std::string Retention::RankingText() const {
  return fmt::format("the {} {}", higher_is_better ? "highest" : "lowest", Printable(metric));
}

std::string Retention::Text() const {
  std::vector<std::string> rules;
  if (newest) rules.push_back(fmt::format("keep={}", *newest));
  if (multiple) rules.push_back(fmt::format("keep_every={}", *multiple));
  if (best) rules.push_back(fmt::format("keep_best={} by {}", *best, RankingText()));
  if (interval_s) rules.push_back("keep_interval=" + HumanDuration(*interval_s));
  return rules.empty() ? "keep every step" : Abridged(rules, rules.size());
}

bool IsIntervalOver(double elapsed_s, double interval_s) {
  return elapsed_s >= interval_s || -elapsed_s >= std::min(interval_s, kClockSkewSeconds);
}

std::optional<double> ScoreIn(const std::string& metrics, const std::string& metric) {
  if (metrics.empty()) return std::nullopt;
  JsonCursor in(metrics);
  if (in.Peek() != '{') return std::nullopt;
  std::optional<double> score;
  in.Object([&](std::string_view name) {
    const std::optional<double> number = in.Number();
    if (name == metric) score = number;
  });
  return score && std::isnan(*score) ? std::nullopt : score;
}

std::vector<int64_t> ExpiredSteps(std::span<const StepFacts> steps, const Retention& retention) {
  if (retention.keeps_all()) return {};
  std::vector<bool> kept(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    kept[i] = static_cast<int64_t>(steps.size() - i) <= retention.newest.value_or(1) ||
              (retention.multiple && steps[i].number % *retention.multiple == 0) ||
              (steps[i].unreadable && (retention.best || retention.interval_s));
  }
  if (retention.best) {
    const std::vector<size_t> order = Ranked(steps, retention);
    for (int64_t i = 0; i < std::min(*retention.best, std::ssize(order)); ++i)
      kept[order[i]] = true;
  }
  if (retention.interval_s) KeepOnePerInterval(steps, *retention.interval_s, kept);

  std::vector<int64_t> expired;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!kept[i]) expired.push_back(steps[i].number);
  }
  return expired;
}

std::optional<int64_t> BestStep(std::span<const StepFacts> steps, const Retention& retention) {
  if (steps.empty()) return std::nullopt;
  const StepFacts& best = steps[Ranked(steps, retention)[0]];
  return best.score ? std::optional(best.number) : std::nullopt;
}

}  // namespace shardkeep
