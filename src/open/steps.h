// Lists the steps of a run, which is a folder of checkpoints named by their step numbers, and tells
// which were committed, whether by shardkeep, Orbax or Flax. The manager, the tools and anything
// that opens a run's newest step go through this.
//
// A trainer may commit and delete steps meanwhile. The newest committed step of a result was then
// the newest at some instant during the call, and a run that always has one never seems to have
// none. If the folder changes too fast to tell, that is kStorage.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "record/file_names.h"
#include "store/location.h"

namespace shardkeep {

// `<number>` or `<prefix>_<number>`.
struct StepName {
  std::string prefix;  // Without the underscore.
  int64_t number = 0;
  size_t digits = 0;  // More than the number needs if it is padded with zeros.
};

// Nothing for any other name, a temporary one included.
std::optional<StepName> ParseStepName(std::string_view name);

enum class StepState : uint8_t {
  kCommitted,   // Even if it has been damaged since.
  kUnfinished,  // Still being written, or abandoned.
  kEmpty,
};

struct Step : StepName {
  std::string name;  // In the run's folder.
  StepState state = StepState::kCommitted;
  bool is_file = false;     // One of Flax's own checkpoints.
  int64_t modified_ns = 0;  // 0 for a folder in a bucket.
};

// The steps of `run` by ascending number, whatever their prefix. A folder that is named like a step
// but holds something else is left out. Takes a listing or two, and a few requests for each step.
std::vector<Step> ListSteps(const Location& run);

// The prefix of a run's own steps, where its committed `steps` may have several. Copies that were
// put aside under a name such as `best_2` or `backup_2` are not its own, and nor are others that
// are no newer than its plainly numbered steps. Nothing if that leaves no prefix, or several.
std::optional<std::string> MainPrefix(std::span<const Step> steps);

// The newest committed one of `steps`, which ascend, that has their MainPrefix.
std::optional<StepName> LatestOwnStep(std::span<const Step> steps);

// What it takes to open a run, found by looking at its newest steps only.
struct NewestSteps {
  std::vector<Step> committed;  // The newest of each prefix.
  std::vector<Step> skipped;    // Newer ones that are not committed, other than empty folders.
};
NewestSteps FindNewestSteps(const Location& run, const std::vector<FileInfo>& listing);

// Whether FindNewestSteps would find any. `listing` is a recent one of `run`, here as there.
bool HasSteps(const Location& run, const std::vector<FileInfo>& listing);

// Whether the step's metadata is as Orbax writes it first: it fills in that time last.
bool LacksCommitTime(const Location& step);

// Whether a step that was listed as committed still is.
bool IsStillCommitted(const Location& step);

}  // namespace shardkeep
