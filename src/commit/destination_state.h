// The look that a save takes at its destination before writing. Commit::Choose uses the result to
// pick a protocol, and an in-place commit uses it later to know which old files to remove.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/location.h"

namespace shardkeep {

// What is at the destination of a save, before it writes anything.
struct DestinationState {
  enum class Kind : uint8_t {
    kAbsent,
    kEmpty,       // A folder with nothing in it.
    kUnused,      // A folder with only litter, or the files of saves that have not committed.
    kCheckpoint,  // Of any writer, or one process's part of one.
  };

  Kind kind = Kind::kAbsent;
  std::string id;                  // Of a checkpoint of ours, if it can be read.
  std::vector<std::string> files;  // The checkpoint's files, which an overwrite makes obsolete.
  bool has_other_files = false;    // The user has put files of their own beside the checkpoint's.
  // The files of other saves, running or dead, and a record that one of them has cut short. Empty
  // if there is a checkpoint that does not say which files are its own.
  std::vector<FileInfo> unfinished;
};

// kExists if the destination is a file, a folder of other things, or, without `overwrite`, a
// checkpoint. `among_others` takes a folder of other things for unused; they are left alone.
DestinationState ExamineDestination(const Location& destination, bool overwrite, bool among_others,
                                    std::string_view overwrite_option);

}  // namespace shardkeep
