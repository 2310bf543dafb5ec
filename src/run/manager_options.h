// The settings of a Manager, which it shares with its Housekeeper.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "run/run_directory.h"
#include "run/trigger.h"
#include "tier/local_tier.h"

namespace shardkeep {

// The one place where code outside the engine changes how a manager treats its folder; see
// orbax_extras/. The class itself is what an ordinary manager does.
class RunExtension {
 public:
  virtual ~RunExtension() = default;

  // On every process, before anything is touched. Throws kInvalid for settings that cannot work.
  virtual void Check() const {}
  // On process 0, as a writing manager opens the run. `metadata` is as in ManagerOptions.
  virtual void Prepare(RunDirectory& run, const std::string& metadata) const;
  // On process 0: takes away a step that is no longer wanted.
  virtual void Remove(const Location& step) const;
};

struct ManagerOptions {
  // A step is due when its number reaches or passes a multiple of this.
  std::optional<int64_t> every_steps;
  TriggerOptions trigger;
  Retention retention;
  StepNaming naming;
  std::string metadata;  // JSON for the run itself; empty leaves what is there.
  bool read_only = false;
  bool shared = true;        // As for its saves: false if each process has a folder of its own.
  bool incremental = false;  // Each save shares what has not changed with the step before it.
  bool takes_notes = true;   // See run_notes.h.
  // What Resume loads while the run has no step.
  std::optional<Location> start_from;
  // How long the job lives on after a signal of preemption, if that is known.
  std::optional<double> notice_s;
  std::optional<LocalOptions> local;
  std::shared_ptr<const RunExtension> extension = std::make_shared<RunExtension>();
};

}  // namespace shardkeep
