// `shardkeep verify`: reads a checkpoint, or every step of a run, and reports what is damaged. The
// command, the Python bindings and the C++ API call Verify. Repair calls Examine on a checkpoint
// that it has opened itself.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "open/steps.h"
#include "tree/contents.h"

namespace shardkeep {

enum class Health : uint8_t {
  kHealthy,
  kRecoverable,  // It has problems, but every value survives.
  kDamaged,      // Some values are gone.
};

// "healthy", "recoverable" or "damaged".
std::string_view NameOf(Health health);

struct VerifyOptions {
  bool quick = false;  // Check the structure and the sizes of files, and read no array.
  bool nan = false;    // Count values that are not finite. Not together with `quick`.
  Progress on_progress;
};

struct LostLeaf {
  Path path;
  std::string reason;
};

struct NonFiniteLeaf {
  Path path;
  uint64_t nan = 0;
  uint64_t infinite = 0;
};

// What was found in one checkpoint. Paths are those of a load from the same location.
struct Verdict {
  Location location;
  std::string format;  // Empty if not even the tree could be worked out.
  Health state = Health::kHealthy;
  std::vector<Problem> problems;
  std::vector<LostLeaf> lost;
  std::vector<NonFiniteLeaf> non_finite;
  std::vector<std::string> other_items;  // As OtherItems gives them. They were not read.
  uint64_t leaves = 0;
  uint64_t bytes = 0;  // Of the arrays, in memory.
  uint64_t arrays = 0;
  uint64_t arrays_without_checksums = 0;
  bool quick = false;

  // Whether training can go on from it: it loads in full, and no value was found not to be finite.
  bool intact() const { return state != Health::kDamaged && non_finite.empty(); }
  bool needs_attention() const { return state != Health::kHealthy || !non_finite.empty(); }
  // Whether the arrays have checksums: "all", "some" or "none".
  std::string_view checksums() const;
};

// Reads all of `checkpoint` in bounded memory, adds what it finds to its problems, and marks the
// leaves that are lost.
Verdict Examine(Checkpoint& checkpoint, const VerifyOptions& options);

// The part of Examine that reads the arrays.
std::vector<NonFiniteLeaf> ReadEveryChunk(Checkpoint& checkpoint, const VerifyOptions& options);

// For a resume that wants finite values: says which are not, if any. Several processes each take
// one of `parts` of the leaves. Damage is left for the load to find.
std::optional<std::string> FindNonFinite(const Location& location, int part, int parts);

struct StepVerdict {
  Step step;
  std::optional<Verdict> verdict;  // Only committed steps are read.
};

// For a run, the verdict is that of its newest committed step.
struct Verification : Verdict {
  std::optional<Location> run;
  std::vector<StepVerdict> steps;
  std::string passed_over;  // As PassedOverWarning gives it.

  // Null if there is none.
  const StepVerdict* NewestIntact() const;
  bool AnyStepNeedsAttention() const;
};

// Damage is reported and never thrown. kNotFound if there is no checkpoint there.
Verification Verify(const Location& location, const VerifyOptions& options);

std::vector<Path> PathsOf(const std::vector<LostLeaf>& leaves);

}  // namespace shardkeep
