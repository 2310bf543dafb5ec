// The interface between the core and storage. A Store holds named files; local/ implements it for a
// file system, and bucket/ for S3 and Google Cloud Storage. Callers use Get and Put for metadata,
// and a FileReader or FileWriter for array data, in the sizes that StoreTraits gives.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"

namespace shardkeep {

struct FileInfo {
  std::string name;  // Relative to the directory that was listed; the last component for Stat.
  bool is_directory = false;
  uint64_t size = 0;
  int64_t modified_ns = 0;
  std::string version;  // From a bucket's Stat, where times are coarse: it changes with the file.
  uint64_t inode = 0;   // On a disk. It identifies the file only while somebody holds that open.
};

// A symbolic link that leads nowhere.
struct BrokenLink {
  std::string name;
  std::string target;
};

// What a store can do. Code above the stores asks for the one fact that it depends on, and never
// for the kind of store. The defaults are those of a local disk.
struct StoreAbilities {
  // A directory exists by itself, even empty, and must be made and removed. Otherwise directories
  // are only implied by the names of files.
  bool keeps_directories = true;
  // Link is a hard link: instant, and with the original's time. Otherwise it is a slow copy.
  bool hard_links = true;
  // A file appears only once it is finished, whole, in place of any that had its name.
  bool publishes_whole_files = false;
  // Stat and List answer in microseconds, for a missing name too.
  bool answers_quickly = true;
  // A request that was reported as failed may still take effect later.
  bool may_act_after_failing = false;
  // A name that another host has just made is seen at once. A mount may trust its cache instead.
  bool shows_new_names = true;
};

// What can be renamed in one atomic step. It differs from mount to mount, and only trying tells.
enum class Renames : uint8_t { kNothing, kFiles, kFolders };

inline constexpr StoreAbilities kBucketAbilities = {.keeps_directories = false,
                                                    .hard_links = false,
                                                    .publishes_whole_files = true,
                                                    .answers_quickly = false,
                                                    .may_act_after_failing = true};

// What a store can do, and the sizes at which it is fast.
struct StoreTraits {
  StoreAbilities abilities;
  // Appended blocks are padded to this, and large chunks start on it. At most kPageBytes.
  uint64_t alignment = 1;
  uint64_t block_bytes = 8 * kMiB;      // The size of one write.
  uint64_t file_bytes = 2 * kGiB;       // The size of one data file.
  uint64_t read_bytes = 4 * kMiB;       // The size of one read.
  uint64_t read_gap_bytes = 16 * kKiB;  // Unwanted bytes that are cheaper to read than to skip.
  int parallelism = 8;                  // Reads or writes in flight.
  // If not 0, a writer copies its blocks into parts of this size. It holds one for each Append that
  // is running and one more, except that a file of one block takes only that block's size.
  uint64_t part_bytes = 0;
  int part_copies = 1;  // How many times over a part is in memory while it is sent.
};

// Where bytes have come from: the run's storage, this host's local folder, or another process.
enum class ReadSource : uint8_t { kStorage, kLocal, kPeer };

// One file opened for reading. Thread-safe.
class FileReader {
 public:
  virtual ~FileReader() = default;

  // Fills `parts` in turn from `offset`. A file that is too short is kCorrupt, a missing one
  // kNotFound.
  virtual void Read(uint64_t offset, std::span<const MutableBytes> parts) = 0;

  // Any read works, but one of this range is fastest if its offset and its parts' addresses and
  // sizes are multiples of the result.
  virtual uint64_t PreferredAlignment(uint64_t /*offset*/, uint64_t /*size*/) { return 1; }

  // How many bytes so far were read with direct I/O, past the page cache.
  virtual uint64_t direct_bytes() const { return 0; }

  // Where the last Read took this byte from.
  virtual ReadSource SourceOf(uint64_t /*offset*/) const { return ReadSource::kStorage; }

  void ReadInto(uint64_t offset, MutableBytes out) { Read(offset, std::span(&out, 1)); }
};

// One new file, written in large blocks. Destroying it unfinished may leave a partial file.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  // Adds `block` and returns its offset. Thread-safe; concurrent blocks land in any order.
  virtual uint64_t Append(Bytes block) = 0;

  // In place of Append, for a copy of a file whose blocks have their offsets already. kStorage if
  // the store takes blocks only in order. Thread-safe.
  virtual void WriteAt(uint64_t offset, Bytes block);

  // Makes the contents durable and closes the file. No Append may be running.
  virtual void Finish() = 0;

  // How many bytes so far were written with direct I/O, past the page cache.
  virtual uint64_t direct_bytes() const { return 0; }
};

enum class PutMode : uint8_t {
  kUnseen,     // Nobody reads the path yet, so a crash may leave part of the file.
  kReplace,    // Readers see the old file or the new one, whole.
  kExclusive,  // Whole or absent, and kExists if the path is taken. Of racing callers one wins.
};
// Some mounts can do less. With Renames::kNothing, kReplace has a moment without the file. Without
// hard links either, or with Renames::kFiles and no links, kExclusive may show the start of it.

// Named bytes in a directory, a bucket or memory. All I/O of the core goes through it.
//
// Paths are relative to the store's root, with `/` between components; the root is "".
// Methods block, are thread-safe, and throw Error. A failure that says nothing about what is
// stored (denied access, a full disk, a lost connection) is always kStorage.
//
// A file's contents are durable once Put or Finish returns. Its name, like every other change to a
// directory, is durable only after SyncDirectory of that directory.
class Store {
 public:
  virtual ~Store() = default;

  virtual StoreTraits traits() const = 0;
  StoreAbilities abilities() const { return traits().abilities; }

  // The clock that the times of its files go by, and so every deadline that concerns them.
  virtual Clock& clock() const { return Clock::System(); }

  // The path as a user would write it, with no secret in it.
  virtual std::string Url(const std::string& path) const = 0;

  // Follows symbolic links, as do the listings.
  virtual std::optional<FileInfo> Stat(const std::string& path) = 0;

  // The files and directories directly in `directory` whose names start with `prefix`, by name.
  // Empty if there is no such directory.
  virtual std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) = 0;

  // What Stat and List pass over in silence: the target of the link `path` if it leads nowhere,
  // and all such links directly in `directory`, by name.
  virtual std::optional<std::string> BrokenLinkAt(const std::string& /*path*/) { return {}; }
  virtual std::vector<BrokenLink> BrokenLinks(const std::string& /*directory*/) { return {}; }

  // Every file below `directory`, by name.
  virtual std::vector<FileInfo> Walk(const std::string& directory);

  // The whole file. A missing one is kNotFound; one above `max_bytes` is kCorrupt.
  virtual std::string Get(const std::string& path, uint64_t max_bytes);

  // A missing file is kNotFound, here or at the first read.
  virtual std::unique_ptr<FileReader> OpenReader(const std::string& path) = 0;

  // For a store that has a file in several places: a reader of the `place`th alone, counted from 0,
  // or null if there is none such. A reader that finds damage tries each in turn.
  virtual std::unique_ptr<FileReader> OpenPlace(const std::string& /*path*/, size_t /*place*/) {
    return nullptr;
  }
  // Tells such a store that one of those places has had to stand in for a damaged one.
  virtual void NoteDamage(const std::string& /*path*/) {}

  // Whether reading `path` goes over a network, so that hosts gain by reading it only once.
  virtual bool IsRemote(const std::string& /*path*/) const {
    return !abilities().answers_quickly || !abilities().shows_new_names;
  }

  // The parent directory must exist, for this and for OpenWriter.
  virtual void Put(const std::string& path, std::string_view contents, PutMode mode) = 0;

  // Reserves `expected_bytes` where that is possible; 0 means unknown.
  virtual std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                                 uint64_t expected_bytes) = 0;

  // Makes the new file `to` a durable copy of `from`.
  virtual void Copy(const std::string& from, const std::string& to);

  // Gives the file `from` the new name `to` as well, without its bytes passing through this
  // process: a hard link, or a copy that a bucket's server makes. False if the store will not do
  // that. Replacing or removing either name leaves the other as it was.
  [[nodiscard]] virtual bool Link(const std::string& from, const std::string& to) = 0;

  // Takes from a directory the rights that `mode` lacks, where the store has such rights.
  virtual void RestrictAccess(const std::string& /*path*/, int /*mode*/) {}

  // Removes a file or an empty directory, and leaves any other directory alone.
  // A missing one is fine, so interrupted clean-up can run again.
  virtual void Remove(const std::string& path) = 0;

  // Removes `path` and all below it, without following symbolic links. A missing one is fine.
  virtual void RemoveAll(const std::string& path) = 0;

  // One level. An existing directory is fine. Like SyncDirectory, it does nothing in a bucket.
  virtual void MakeDirectory(const std::string& path) = 0;
  virtual void SyncDirectory(const std::string& path) = 0;

  // Makes the contents of a file that other code has written durable.
  virtual void SyncFile(const std::string& /*path*/) {}

  // The room for new files in the directory `path`, or nothing if the store knows no limit.
  virtual std::optional<uint64_t> FreeBytes(const std::string& /*path*/) { return std::nullopt; }

  // Removes the directories at and below `path` that hold no file, and never a file.
  virtual void RemoveEmptyDirectories(const std::string& path);

  // For writers only, since it may try things out in `directory`, which need not exist yet.
  virtual Renames RenamesIn(const std::string& directory) = 0;

  // The remaining methods need StoreAbilities::keeps_directories.

  // Gives the finished file `from` the name `to` instead, as Put with `mode` does. kNotFound if
  // `from` is gone, so whoever removes a draft knows that it will not be published afterwards. With
  // Renames::kNothing that holds only for a call that has not begun.
  virtual void MoveFile(const std::string& from, const std::string& to, PutMode mode) = 0;

  // Moves a directory, atomically; needs Renames::kFolders. kExists unless `to` is absent or empty.
  // A failure with EXDEV means that this one cannot move, as in the lower layer of an overlay.
  virtual void Rename(const std::string& from, const std::string& to) = 0;

  // Gives the directory `to` the mode, group and access lists of `from`, as far as that is allowed.
  virtual void CopyAccess(const std::string& /*from*/, const std::string& /*to*/) {}

  // Whether Exchange can swap the directory `path` with a new sibling that has had CopyAccess in
  // full. It cannot if `path` is a mount point, or holds this process's working directory, which
  // would stay in the old one.
  virtual bool CanExchange(const std::string& path) = 0;

  // Swaps two directories atomically. kNotFound if either is missing.
  virtual void Exchange(const std::string& a, const std::string& b) = 0;
};

// For implementations of Store::Get.
void CheckFileSize(const std::string& url, uint64_t size, uint64_t max_bytes);

}  // namespace shardkeep
