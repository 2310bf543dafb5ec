// Brings files that are not our data files under a save's commit. A custom item is a subfolder of a
// step that the program's own Orbax handler writes. OrbaxSave makes an Attachments if the save
// needs one, and calls it from the hooks of SaveExtension.

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "commit/lease.h"
#include "save/plan/plan.h"
#include "tree/contents.h"

namespace shardkeep {

// The code that writes the custom items of a save. Each returns why it failed, or "".
struct CustomWriters {
  std::function<std::string()> wait;      // Until this process's files are written.
  std::function<std::string()> finalize;  // On process 0, once every process's are.
};

// The files of a save whose names are not unique to it: those of custom handlers, and the chunks of
// items without OCDBT. They are always written into a staging folder. A commit that renames that
// folder takes them along; for one in place, they are copied just before it, under a lease.
class Attachments {
 public:
  // Whether `contents` has such items. kInvalid if their files could not be named.
  static bool AreNeeded(const Contents& contents);

  // `contents` outlives this object. `directory` is where the save's data files go.
  Attachments(Contents& contents, Location staging, Location directory);

  // Makes the folder that a custom item is to be written into.
  Location FolderOf(const std::string& item) const;
  void set_writers(CustomWriters writers) { writers_ = std::move(writers); }

  // Writes the chunks of `block`, which are at `places` in `bytes`, if each is to be a file.
  // Thread-safe.
  bool TakeBlock(const Block& block, std::span<const ChunkRef> places, Bytes bytes);
  // Once this process's chunks are all in `contents`: points those that were taken at their files.
  void AdoptChunks();

  // Waits for the custom writers here, and returns a message that lists this process's files.
  // One that `has_own_folder` also puts them in place.
  std::string Contribute(bool has_own_folder);
  // On process 0: completes the custom items, and lists every process's files in `contents`.
  void Merge(const std::vector<std::string>& messages);

  // On process 0, for the save `id`: copies this folder's files into the save's directory, unless
  // they are there. Other such saves wait from here until CleanUp.
  void PutInPlace(const std::string& id, bool overwrite);
  // After the commit, or after the save's other files have been removed.
  void CleanUp(bool committed);

  // What the custom writers have put into this process's folder, if it has one.
  const std::vector<FileDigest>& custom_files() const { return custom_files_; }

 private:
  bool is_separate() const { return staging_.path != directory_.path; }
  std::string ChunkPath(const Leaf& leaf, int64_t index) const;
  void SealCustomFiles();
  void CopyIntoDirectory();

  Contents& contents_;
  Location staging_;
  Location directory_;
  CustomWriters writers_;
  std::mutex mutex_;
  std::vector<FileDigest> own_;
  std::vector<FileDigest> custom_files_;
  std::vector<std::string> placed_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace shardkeep
