// Removes the steps that a manager no longer wants, after each save. A step may be impossible to
// remove, for a moment or for good, and that must neither keep the others nor fill the log.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace shardkeep {

// Remembers which steps are stuck from one pass to the next. Not thread-safe.
class StepRemover {
 public:
  // One pass: calls `remove` for `names`, goes on past its failures, and returns those that went.
  // A step is warned of when it first fails. If many are stuck, they take turns to be tried again.
  // Any that is not among `names` is forgotten.
  std::vector<std::string> Remove(const std::vector<std::string>& names,
                                  const std::function<void(const std::string& name)>& remove);

  std::vector<std::string> Stuck() const;
  // For a step that has been saved anew.
  void Forget(const std::string& name) { stuck_.erase(name); }

 private:
  uint64_t passes_ = 0;
  std::map<std::string, uint64_t> stuck_;  // The pass in which each last failed.
};

}  // namespace shardkeep
