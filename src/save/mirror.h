// A second place for the files of a save, which gets the same blocks at the same offsets, from the
// same staging memory. That is how a step that is due for both tiers is captured once; see
// tier/step_writer.h. Nothing that goes wrong there fails the save.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

class SaveMirror {
 public:
  virtual ~SaveMirror() = default;

  // If so, the save's location is the mirror's own folder. The save then claims and commits
  // nothing, and its data goes nowhere else.
  virtual bool is_only_place() const = 0;

  // A writer that passes each block on to `first`, unless that is null, and copies it. `path` is
  // relative to the checkpoint. Thread-safe.
  virtual std::unique_ptr<FileWriter> Open(const std::string& path, uint64_t expected_bytes,
                                           std::unique_ptr<FileWriter> first) = 0;

  // The first call of either ends the save. `own_files` are all that this process has brought into
  // `saved`, whether or not through Open. Only process 0's `contents` are complete.
  virtual void NoteCommitted(const Location& saved, const Contents& contents,
                             std::vector<DataFile> own_files) = 0;
  virtual void NoteFailed(const std::string& reason) = 0;
};

}  // namespace shardkeep
