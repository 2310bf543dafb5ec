// The options of Orbax's CheckpointManager that change how a run's folder is treated. Put one into
// ManagerOptions::extension.

#pragma once

#include <string>
#include <utility>

#include "run/manager.h"

namespace shardkeep {

class OrbaxRun final : public RunExtension {
 public:
  struct Options {
    bool create = true;               // Make the folder now, and not at the first save.
    bool remove_temporaries = false;  // Even those of a writer that cannot be looked up.
    std::string trash;                // A folder of the run that steps are moved to, not deleted.
  };

  explicit OrbaxRun(Options options) : options_(std::move(options)) {}

  void Check() const override;
  // As in Orbax, `metadata` is only for a run that has none.
  void Prepare(RunDirectory& run, const std::string& metadata) const override;
  void Remove(const Location& step) const override;

 private:
  Options options_;
};

}  // namespace shardkeep
