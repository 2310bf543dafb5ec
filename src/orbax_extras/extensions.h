// What a save and a manager do differently for a program that was written for Orbax. The bindings
// put these into SaveInput::extension and ManagerOptions::extension.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "orbax_extras/attachments.h"
#include "run/manager.h"
#include "save/extension.h"

namespace shardkeep {

struct OrbaxSaveOptions {
  bool among_others = false;  // See SaveExtension::Rules, for both.
  bool in_place = false;
  std::optional<int> mode;                 // The most rights that its folders may give.
  std::map<size_t, uint64_t> chunk_bytes;  // The largest chunk, for the leaves with these indices.
};

// Values on the host are process 0's, each item has the style that the contents give it, and
// handlers may write files of their own. An array of JAX that each process has on its own must be
// the same on all, as in any save.
std::shared_ptr<SaveExtension> OrbaxSave(OrbaxSaveOptions options);

// Once such a save has begun: the values on the host that some process has otherwise than process
// 0.
const std::vector<std::string>& DifferingValuesOf(SaveExtension& orbax_save);

// Takes from the folder of a save, and from those of its items, the rights that `mode` lacks.
void RestrictFolders(const Location& folder, const Contents& contents, std::optional<int> mode);

// For the custom items of such a save, once it has begun. Its Finish waits for their writers.
Attachments& AttachmentsOf(SaveExtension& orbax_save);

// The options of Orbax's CheckpointManager that change how a run's folder is treated.
struct OrbaxRunOptions {
  bool create = true;               // Make the folder now, and not at the first save.
  bool remove_temporaries = false;  // Even those of a writer that cannot be looked up.
  std::string trash;                // A folder of the run that steps are moved to, not deleted.
  std::optional<Location> trash_elsewhere;  // Or any folder of its store; see DiscardStep.
  std::optional<int> mode;                  // The most rights for the run's folder, if it is new.
};

std::shared_ptr<RunExtension> OrbaxRun(OrbaxRunOptions options);

}  // namespace shardkeep
