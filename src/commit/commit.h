// Makes the files of a save become a checkpoint all at once, so that a crash leaves the old
// checkpoint or the new one. A save's Destination calls Commit::Choose and Begin, writes its data
// files into directory(), and calls Publish or Abandon. The "record" is the file that describes the
// whole checkpoint; the "index files" are made from it for Orbax, and the last of them is the
// "marker".

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commit/destination_state.h"
#include "formats/orbax/index/index_files.h"
#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// One process's hold on the destination of a save, from before the first data file to the commit.
//
// There are two protocols, chosen by what is there and what the store can do:
//   staged    Everything goes into a sibling folder, which is synced and then renamed to the
//             destination, or exchanged with it.
//   in place  Data files, whose names are unique, go into the destination itself. Creating or
//             replacing the record is the commit; the index files follow, marker last.
// Writers of either kind may race. Each commits by moving something of its own, a staging folder or
// a draft of the record, which is gone if another writer has taken its data away.
class Commit {
 public:
  struct Options {
    bool overwrite = false;
    bool is_step = false;
    bool in_place = false;      // Forces that protocol.
    bool is_part = false;       // It ends with PublishPart. Needs `in_place`.
    bool among_others = false;  // See ExamineDestination.
    // What the caller names `overwrite`, for the advice in a refusal. Empty for no advice.
    std::string overwrite_option = "overwrite";
    uint64_t bytes = 0;  // About how much will be written.
  };

  // Leaves nothing behind. kExists if the destination cannot be used.
  static std::unique_ptr<Commit> Choose(const Location& destination, const std::string& id,
                                        const Options& options);

  virtual ~Commit() = default;

  // Where the data files go.
  virtual const Location& directory() const = 0;

  // Removes dead writers' leftovers, and makes directory(). The save's claim file is there
  // until Publish, if followers are to look for it or the protocol needs it.
  virtual void Begin(bool has_followers) = 0;

  // Call once every data file and its name are durable. The checkpoint is durable on return, and
  // what it replaced is gone. kExists if another writer got there first.
  virtual void Publish(const Contents& contents) = 0;

  // Instead of Publish, in the private folder of a process other than 0, once that has committed.
  virtual void PublishPart(int rank) = 0;

  // After any failure: removes this save's files, unless they may have become the checkpoint.
  virtual void Abandon() = 0;
};

// The name under which a folder is written, or removed. No reader takes it for a checkpoint.
Location StagingLocation(const Location& destination, const std::string& id);

// What the name of each staging folder of `destination` starts with.
std::string StagingPrefix(const Location& destination);

// The id in a record, or "" if the file is missing or cannot be decoded.
std::string IdOfRecord(const Location& file);

// Writes `files` below `directory` in parallel, making folders as needed, and syncs their names.
void PutFiles(const Location& directory, const std::vector<NamedBytes>& files, PutMode mode);

// Writes a small file into a run's notes folder, whole and durably, and makes the folder if need
// be.
void PutNote(const Location& folder, std::string_view name, std::string_view contents);

// Removes the files, and then the folders below `directory` that this leaves empty.
void RemoveFiles(const Location& directory, const std::vector<std::string>& files);

// Takes a folder's name away, durably and at once, and only then removes what it held.
// One that is already gone is fine. False, with nothing changed, if the folder cannot be renamed.
[[nodiscard]] bool RemoveFolderAtOnce(const Location& folder);

// Removes a folder with a temporary name. It may be a replaced or deleted checkpoint, whose old
// name a power cut could bring back, and its writer must find all of it or none; so it goes at once
// where that is possible.
void RemoveStaging(const Location& folder);

// Renames a folder, durably. False, with nothing changed, if the store cannot do that atomically.
[[nodiscard]] bool TryToRenameFolder(const Location& from, const Location& to);

// The two ways to lose a race: kStorage, and kExists.
[[noreturn]] void FailRemoved(const Location& place);
[[noreturn]] void FailOvertaken(const Location& destination);

// A data file of process 0 that is gone, if somebody has cleared `directory` under the save. It
// does not look at the other processes' files, which a network file system may not show yet.
std::optional<Location> MissingOwnFile(const Location& directory,
                                       const std::vector<DataFile>& files);

// Logs a warning if the name of `folder`, which is to be `what`, promises a file of some format.
void WarnOfMisleadingName(const Location& folder, std::string_view what);

// Runs clean-up that must not fail the work it follows: a failure is logged as a warning.
void TryCleanUp(const Location& where, const std::function<void()>& clean_up) noexcept;

// The protocol for buckets, for private folders, and for folders that cannot or should not be
// swapped for another.
std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      const Commit::Options& options, DestinationState found);

}  // namespace shardkeep
