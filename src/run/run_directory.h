// A cached view of a run, which is a folder with one checkpoint for each saved step. The manager
// and `shardkeep gc` use it to name steps, to list them, and to find those that have expired.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "open/steps.h"
#include "run/retention.h"
#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// How a run names its steps. What is not given follows the steps that are there.
struct StepNaming {
  std::optional<std::string> prefix;  // Without the underscore.
  std::optional<int> digits;          // Numbers are padded with zeros to this many.
};

// The committed steps of one run, in Orbax's layout, as last listed or changed through this object.
// Not thread-safe.
class RunDirectory {
 public:
  // Reads nothing yet.
  RunDirectory(Location location, StepNaming naming);

  const Location& location() const { return location_; }
  const StepNaming& naming() const { return naming_; }

  // kInvalid if the folder is itself a step or a tree.
  void CheckIsNoCheckpoint() const;

  // Lists the steps again. kInvalid if no prefix was given and they have several.
  void Refresh();

  // Ascending.
  std::vector<int64_t> Numbers() const;
  bool Has(int64_t number) const { return steps_.contains(number); }
  // Where the step is, or else where it would be saved.
  Location Where(int64_t number) const;

  // Folders that the last listing left out, and that a user may have expected to resume from.
  const std::vector<std::string>& passed_over() const { return passed_over_; }

  // By ascending number. It opens each step once, and only if `retention` needs times or scores.
  // With `bears_failures`, one that the storage fails to give is unreadable until the next call.
  std::vector<StepFacts> Facts(const Retention& retention, bool bears_failures = false);

  // Lists the steps again, and returns the best by the metric of `retention`, if any has a score.
  std::optional<int64_t> Best(const Retention& retention);

  // The steps that `retention` does not keep, counting only those that are still there.
  std::vector<int64_t> Expired(const Retention& retention);

  void NoteCommitted(int64_t number);
  void NoteDeleted(int64_t number) { steps_.erase(number); }
  // Returns where the step is now. Nothing if another job has removed or replaced `damaged`, the
  // version of it that could not be read.
  std::optional<Location> SetAsideAsDamaged(int64_t number, const StoredVersion& damaged);

  // A JSON object with the run's own metadata under "custom_metadata"; empty if there is none.
  std::string ReadMetadata() const;
  void WriteMetadata(const std::string& json) const;

 private:
  struct Known {
    std::string name;
    int64_t modified_ns = 0;
    std::optional<StepFacts> facts;
    bool has_failed = false;  // The storage has, in reading those.
  };

  void AdoptNaming(const std::vector<Step>& steps);
  StepFacts ReadFacts(int64_t number, const Known& step, const std::string& metric) const;

  Location location_;
  StepNaming naming_;
  std::map<int64_t, Known> steps_;
  std::vector<std::string> passed_over_;
};

}  // namespace shardkeep
