// What a save and a manager do differently for a program that was written for Orbax. The bindings
// put these into SaveInput::extension and ManagerOptions::extension.

#pragma once

#include <memory>
#include <string>

#include "orbax_extras/attachments.h"
#include "run/manager.h"
#include "save/extension.h"

namespace shardkeep {

// Values on the host are process 0's, each item has the style that the contents give it, and
// handlers may write files of their own.
std::shared_ptr<SaveExtension> OrbaxSave(bool among_others);

// For the custom items of such a save, once it has begun. Its Finish waits for their writers.
Attachments& AttachmentsOf(SaveExtension& orbax_save);

// The options of Orbax's CheckpointManager that change how a run's folder is treated.
struct OrbaxRunOptions {
  bool create = true;               // Make the folder now, and not at the first save.
  bool remove_temporaries = false;  // Even those of a writer that cannot be looked up.
  std::string trash;                // A folder of the run that steps are moved to, not deleted.
};

std::shared_ptr<RunExtension> OrbaxRun(OrbaxRunOptions options);

}  // namespace shardkeep
