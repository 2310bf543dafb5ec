#include "run/last_save.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace shardkeep {
namespace {

// A save is sure to fit if it would when half as slow again as expected.
constexpr double kSureToFitFactor = 1.5;
// What is left of a running save once its data is written: the syncs and the commit.
constexpr double kLeastRestShare = 0.1;

}  // namespace

void SaveTimer::Start(Stopwatch since_start, std::shared_ptr<const ProgressMeter> meter) {
  since_start_ = since_start;
  meter_ = std::move(meter);
}

void SaveTimer::NoteSuccess(double duration_s) {
  before_last_s_ = std::exchange(last_s_, duration_s);
}

double SaveTimer::WholeSeconds(bool is_running) const {
  const double usual_s = std::max(last_s_, before_last_s_);
  if (!is_running) return usual_s;
  // The storage may have slowed down, as it does when a whole cluster is preempted at once.
  const double so_far_s = since_start_.Seconds();
  const double done = static_cast<double>(meter_->done);
  const double total = static_cast<double>(meter_->total);
  if (done > 0 && (usual_s == 0 || so_far_s > usual_s))
    return so_far_s * std::max(total / done, 1.0);
  if (total > 0 && (usual_s == 0 || so_far_s > usual_s)) return INFINITY;
  return std::max(usual_s, so_far_s);
}

double SaveTimer::RestSeconds(bool is_running) const {
  if (!is_running) return 0;
  const double whole_s = WholeSeconds(is_running);
  return std::max(whole_s - since_start_.Seconds(), kLeastRestShare * whole_s);
}

LastSavePlan PlanLastSave(Group& group, const SaveOutlook& outlook) {
  const std::string answer = group.RunRound(
      "choosing the step to finish before the preemption",
      [&] { return std::string(AsText(std::as_bytes(std::span(&outlook, 1)))); },
      [](const std::vector<std::string>& messages) {
        SaveOutlook worst{.left_s = INFINITY};
        for (const std::string& message : messages) {
          SaveOutlook each;
          std::memcpy(&each, message.data(), std::min(sizeof each, message.size()));
          worst = {std::min(worst.left_s, each.left_s), std::max(worst.whole_s, each.whole_s),
                   std::max(worst.rest_s, each.rest_s)};
        }
        const auto fits = [&](double seconds) {
          return kSureToFitFactor * seconds <= worst.left_s;
        };
        return fmt::format("{:d}{:d}{:d}", worst.rest_s > 0, fits(worst.whole_s),
                           fits(worst.whole_s + worst.rest_s));
      });
  return {answer.at(0) == '1', answer.at(1) == '1', answer.at(2) == '1'};
}

}  // namespace shardkeep
