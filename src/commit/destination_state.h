#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/location.h"

namespace shardkeep {

// What is at the destination of a save, before it writes anything.
struct Survey {
  enum class State : uint8_t {
    kAbsent,
    kEmpty,       // A folder with nothing in it.
    kUnused,      // A folder with only litter, or the files of saves that have not committed.
    kCheckpoint,  // Of any writer, or one process's part of one.
  };

  State state = State::kAbsent;
  std::string id;                  // Of a checkpoint of ours, if it can be read.
  std::vector<std::string> files;  // The checkpoint's files, which an overwrite makes obsolete.
  bool has_other_files = false;    // The user has put files of their own beside the checkpoint's.
};

// kExists if the destination is a file, a folder of other things, or, without `overwrite`, a
// checkpoint. `among_others` takes a folder of other things for unused; they are left alone.
Survey SurveyDestination(const Location& destination, bool overwrite, bool among_others = false);

// "a" for "a/b/c".
std::string_view TopName(std::string_view path);

// The save that wrote this file, if its name, like that of a data file, says so.
std::optional<std::string_view> WriterOfFile(std::string_view path);

// Says that process `rank` has committed its part into a private folder, which has no record.
std::string PartMarkerPath(std::string_view id, int rank);
bool IsPartMarker(std::string_view path);

// Lets the other processes check that they see process 0's folder.
std::string ProbePath(std::string_view id);

}  // namespace shardkeep
