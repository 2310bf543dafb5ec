// Which steps of a run a user means: `step=` in Python, and `--step` on the command line.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "run/run_directory.h"
#include "store/location.h"

namespace shardkeep {

struct StepChoice {
  enum class Kind : uint8_t { kLatest, kBest, kNumber };

  Kind kind = Kind::kLatest;
  int64_t number = 0;

  // "latest", "best" or a number. Anything else is kInvalid.
  static StepChoice Parse(std::string_view text);
};

// Lists the run again, and returns the chosen step. kNotFound if it has none such, and kInvalid for
// the best of a run that ranks by nothing. `ranking` comes before what the run remembers.
// For the latest, it warns of what it passes over.
int64_t ChooseStep(RunDirectory& run, const StepChoice& choice,
                   const Retention& ranking = {.has_mode = false});

// Likewise for several texts, of which "all" is every step. Ascending, and each once.
std::vector<int64_t> ChooseSteps(RunDirectory& run, const std::vector<std::string>& choices);

// The run that `path` means, once this process's saves into it have ended. Nothing if it means one
// checkpoint.
std::optional<RunDirectory> RunAt(const Location& path);

// The chosen steps of the run at `path`. kInvalid if that is one checkpoint.
std::vector<Location> StepsAt(const Location& path, const std::vector<std::string>& choices);

// The same for one step. With no choice it is `path` itself, whatever that is.
Location StepAt(const Location& path, const std::optional<std::string>& choice);

}  // namespace shardkeep
