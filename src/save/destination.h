// One process's hold on the folder that a save writes to, from before the first file to the commit.
//
// A process has one of four roles:
//   - Leader: process 0. It chooses the commit protocol, and publishes the checkpoint.
//   - Follower: any other process, on storage that all share. It writes into the leader's folder.
//   - Private folder: any other process with `shared=False`. It has a folder of its own, which
//     holds only its part of the checkpoint.
//   - Unclaimed: every process of a save that goes only to its mirror (see mirror.h), which makes
//     the folders and commits.
//
// Save calls the methods in the order in which they stand here, and Abandon after any failure.

#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "commit/commit.h"
#include "record/own_files.h"

namespace shardkeep {

struct DestinationOptions {
  Commit::Options commit;
  int rank = 0;
  int processes = 1;
  bool shared = true;
  bool is_only_mirrored = false;
  std::set<std::string> data_folders;  // That this process writes into, relative to the checkpoint.
};

// What the leader tells the others of its claim.
struct Claim {
  std::string id;            // Of the save.
  std::string staging_name;  // Empty if the files go into the destination itself.
};

class Destination {
 public:
  // Touches no storage.
  static std::unique_ptr<Destination> For(Location location, DestinationOptions options);
  Destination(Location location, DestinationOptions options);
  virtual ~Destination() = default;

  // The leader only: takes the destination, or throws kExists, and joins it.
  virtual Claim MakeClaim();
  // Makes this process's data folders. The leader has done so already.
  virtual void Join(const Claim& claim) = 0;

  // After Join: where this process's files go, and what they are called.
  const OwnFiles& files() const { return files_; }
  // Whether the folder is this process's to complete and to clean.
  virtual bool owns_folder() const = 0;

  // Makes the names of this process's files durable. Their contents already are.
  virtual void SyncNames();
  // The leader only: commits. The checkpoint is durable on return.
  virtual void Publish(const Contents& contents);
  // On every process, once the leader has published.
  virtual void NotePublished() {}

  // Removes what this process has made, unless it may have become the checkpoint. `own_paths` are
  // the files that it may have written.
  virtual void Abandon(const std::vector<std::string>& own_paths) = 0;

 protected:
  void Locate(const Claim& claim);
  void MakeDataFolders() const;
  Store& store() const { return *location_.store; }

  Location location_;
  DestinationOptions options_;
  OwnFiles files_;
};

}  // namespace shardkeep
