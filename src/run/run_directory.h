// A cached view of a run, which is a folder with one checkpoint for each saved step. The manager
// and `shardkeep gc` use it to name steps, to list them, and to find those that have expired.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "open/steps.h"
#include "run/added_metrics.h"
#include "run/retention.h"
#include "run/run_notes.h"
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

  // It depends on the prefix, and so may change with the first listing that finds a step.
  Location notes_folder() const { return NotesFolder(location_, naming_.prefix.value_or("")); }

  // kInvalid if the folder is itself a step or a tree.
  void CheckIsNoCheckpoint() const;

  // Lists the steps again. kInvalid if no prefix was given and they have no MainPrefix.
  void Refresh();

  // Ascending.
  std::vector<int64_t> Numbers() const;
  std::optional<int64_t> Latest() const;
  bool Has(int64_t number) const { return steps_.contains(number); }
  // Where the step is, or else where it would be saved.
  Location Where(int64_t number) const;

  // What a user may have expected to go on from in place of the latest step; see passed_over.h.
  std::string PassedOverWarning() const;
  // Logs that, unless it is empty or was the last that this object logged.
  void WarnOfPassedOver();

  // As of the last listing, or of a new one if its latest step has gone.
  std::optional<RunNotes> Notes();

  // Retention::RankedAs what the run remembers. kInvalid if that leaves no metric.
  Retention Ranking(Retention rules);

  // By ascending number. It opens each step once, and only if `retention` needs times or scores.
  // Added metrics count.
  // With `bears_failures`, one that the storage fails to give is unreadable until the next call.
  std::vector<StepFacts> Facts(const Retention& retention, bool bears_failures = false);

  // Lists the steps again, and returns the best by the metric of `retention`, if any has a score.
  std::optional<int64_t> Best(const Retention& retention);

  // The steps that `retention` does not keep, of those that were last listed.
  std::vector<int64_t> Expired(Retention retention);
  // Forgets the steps that somebody else has removed, which must not count among those that stay.
  void ForgetRemoved();
  // Removes the added metrics of the earlier steps that are no longer there.
  void RemoveStaleMetrics();

  void NoteCommitted(int64_t number);
  void NoteDeleted(int64_t number) { steps_.erase(number); }
  // Returns where the step is now. Nothing if another job has removed it, or replaced `version`.
  std::optional<Location> SetStepAside(int64_t number, const StoredVersion& version,
                                       std::string_view label);

  // A JSON object with the run's own metadata under "custom_metadata"; empty if there is none.
  std::string ReadMetadata() const;
  void WriteMetadata(const std::string& json) const;
  void WriteMetadataFile(const std::string& text) const;  // What ReadMetadata gives.

 private:
  // What a step was saved with.
  struct Saved {
    int64_t committed_ns = 0;
    std::string metrics;
    bool unreadable = false;
  };
  struct Known {
    std::string name;
    int64_t modified_ns = 0;
    std::optional<Saved> saved;
    bool has_failed = false;  // The storage has, in reading that.
  };

  void AdoptNaming(const std::vector<Step>& steps);
  Saved ReadSaved(const Known& step) const;

  Location location_;
  StepNaming naming_;
  std::map<int64_t, Known> steps_;
  AddedMetrics added_;
  std::string last_warning_;
};

}  // namespace shardkeep
