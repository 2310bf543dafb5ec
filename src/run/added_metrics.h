// Metrics that are attached to a step after its commit, as an evaluator's scores are. A committed
// step never changes, so each addition is a small file of its own in the run's notes folder, and
// evaluators cannot overwrite each other. Its name has the step's number and the time of its
// commit, so a step that is saved again starts with none.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// `json` is an object. Its keys replace those that the step has.
void AddMetrics(const Location& notes_folder, int64_t step, int64_t committed_ns,
                const std::string& json);

// The metrics of `opened`, with those that were added if it is a step of a run.
std::string AllMetricsOf(const Checkpoint& opened);

// A cached view of the additions in one notes folder. Not thread-safe.
class AddedMetrics {
 public:
  // Lists them again, and reads the new ones: of `step`, if that is given.
  void Refresh(const Location& notes_folder, std::optional<int64_t> step = {});

  // `saved` is the JSON that the step was saved with, or empty.
  std::string Merged(int64_t step, int64_t committed_ns, const std::string& saved) const;

  // Writes those of one step into another notes folder.
  void CopyTo(const Location& notes_folder, int64_t step, int64_t committed_ns) const;

  // Removes the files that were last listed, of the steps for which `is_gone` is true.
  void Remove(const Location& notes_folder, const std::function<bool(int64_t step)>& is_gone);

 private:
  // By name, and so for each step in the order in which they were added.
  std::map<std::string, std::string> files_;
};

}  // namespace shardkeep
