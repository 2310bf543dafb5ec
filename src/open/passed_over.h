// Finds what a user may have expected a run to go on from, other than the step that was chosen:
// checkpoints that are not named as its steps, links that lead nowhere, and later folders that were
// never committed. Whatever picks a run's newest step, or finds that it has none, says so.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "open/steps.h"
#include "store/location.h"

namespace shardkeep {

// Each entry is a name and, in brackets, the reason; both are printable. `listing` is a recent one
// of `run`. It makes no request for a run that holds only its steps.
std::vector<std::string> PassedOver(const Location& run, const std::vector<FileInfo>& listing,
                                    const std::optional<StepName>& chosen);

// The same as a sentence to log, or "" if there is nothing to say.
std::string PassedOverWarning(const Location& run, const std::vector<FileInfo>& listing,
                              const std::optional<StepName>& chosen);

}  // namespace shardkeep
