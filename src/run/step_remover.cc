#include "run/step_remover.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// Where nothing can be removed, each save adds a stuck step. So a pass stops trying the old ones
// after this many failures, and beyond this many a warning comes only as their number doubles.
constexpr size_t kFewStuckSteps = 8;

}  // namespace

std::vector<std::string> StepRemover::Remove(
    const std::vector<std::string>& names,
    const std::function<void(const std::string& name)>& remove) {
  ++passes_;
  const std::set<std::string> wanted(names.begin(), names.end());
  std::erase_if(stuck_, [&](const auto& step) { return !wanted.contains(step.first); });
  std::vector<std::string> order = names;
  std::ranges::stable_sort(order, {}, [&](const std::string& name) {
    const auto stuck = stuck_.find(name);
    return stuck == stuck_.end() ? 0 : stuck->second;
  });

  std::vector<std::string> removed;
  size_t failed_again = 0;
  for (const std::string& name : order) {
    if (failed_again == kFewStuckSteps) break;
    try {
      remove(name);
      stuck_.erase(name);
      removed.push_back(name);
    } catch (const std::exception& error) {
      if (!stuck_.insert_or_assign(name, passes_).second) {
        ++failed_again;
      } else if (stuck_.size() <= kFewStuckSteps || std::has_single_bit(stuck_.size())) {
        Log(LogLevel::kWarning,
            fmt::format("could not remove the old step {}{}. Later saves will try again: {}",
                        Printable(name),
                        stuck_.size() > 1 ? fmt::format(", one of {}", stuck_.size()) : "",
                        error.what()));
      }
    }
  }
  return removed;
}

std::vector<std::string> StepRemover::Stuck() const {
  std::vector<std::string> names;
  names.reserve(stuck_.size());
  for (const auto& [name, pass] : stuck_) names.push_back(name);
  return names;
}

}  // namespace shardkeep
