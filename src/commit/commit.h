// Makes the files of a save become a checkpoint all at once, so that a crash leaves the old
// checkpoint or the new one. A save's Destination calls Commit::Choose, writes its data files into
// directory(), and calls Publish or Abandon. The "record" is the file that describes the whole
// checkpoint; the "index files" are made from it for Orbax, and the last of them is the "marker".

#pragma once

#include <functional>
#include <memory>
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
class Commit {
 public:
  struct Options {
    bool overwrite = false;
    bool is_step = false;
    bool in_place = false;      // Forces that protocol.
    bool among_others = false;  // See ExamineDestination.
    // What the caller names `overwrite`, for the advice in a refusal. Empty for no advice.
    std::string overwrite_option = "overwrite";
  };

  // Writes nothing. kExists if the destination cannot be used.
  static std::unique_ptr<Commit> Choose(const Location& destination, const std::string& id,
                                        const Options& options);

  virtual ~Commit() = default;

  // Where the data files go. The caller creates it.
  virtual const Location& directory() const = 0;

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

// Removes the staging folders in `parent`, with names that start with `prefix`, whose writers are
// dead, and returns their names.
std::vector<std::string> RemoveDeadStaging(const Location& parent, const std::string& prefix,
                                           bool dry_run = false);

// Writes `files` below `directory` in parallel, making folders as needed, and syncs their names.
void PutFiles(const Location& directory, const std::vector<NamedBytes>& files, PutMode mode);

// Removes the files, and then the folders below `directory` that this leaves empty.
void RemoveFiles(const Location& directory, const std::vector<std::string>& files);

// Takes a folder's name away, durably and at once, and only then removes what it held.
// One that is already gone is fine.
void RemoveFolder(const Location& folder);

// kStorage if somebody has cleared `directory` under the save, as far as process 0's own data
// shows. It does not look at its peers' files, which a network file system may not show it yet.
void CheckStillThere(const Location& directory, const std::vector<DataFile>& files);

// Runs clean-up that must not fail the work it follows: a failure is logged as a warning.
void TryCleanUp(const Location& where, const std::function<void()>& clean_up) noexcept;

// The protocol for buckets, for private folders, and for folders that cannot or should not be
// swapped for another.
std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      bool overwrite, DestinationState found);

}  // namespace shardkeep
