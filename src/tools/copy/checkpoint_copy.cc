// The protocol of a copy:
//   1. Get a folder that no reader takes for a checkpoint. Where folders can be renamed, that is a
//      staging folder. Elsewhere it is the destination itself, under a tombstone. What a killed
//      copy left in either is taken over.
//   2. Copy or link every file, except those that would commit it in place. A file that is there
//      already stays if it is the same.
//   3. Read the copy: each file against a checksum of what was sent, or by its chunks' checksums.
//   4. Check that the source is still the version that was opened.
//   5. Rename the folder. In place, write the record and the commit file, and remove the tombstone.

#include "tools/copy/checkpoint_copy.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "open/folder.h"
#include "record/file_names.h"
#include "run/removal.h"
#include "store/writer_id.h"
#include "tools/copy/shared_files.h"
#include "tools/verify/index_check.h"
#include "tools/verify/verify.h"

namespace shardkeep {
namespace {

constexpr std::string_view kCopyTombstone = "This step is being copied here.\n";
// Each file in flight holds two blocks, and a bucket's writer a part or two more.
constexpr int kMostFilesInFlight = 8;

// In the order in which they are written.
constexpr std::array kCommittingNames = {kRecordName, kRecordCopyName, orbax::kCommitFileName};

bool CommitsInPlace(const FileInfo& file) {
  return std::ranges::find(kCommittingNames, file.name) != kCommittingNames.end();
}

// Reads a file in order, and returns its checksum. `sink` works on one block while the next is
// read.
uint32_t StreamFile(const Location& file, uint64_t size, uint64_t block_bytes,
                    const std::function<void(Bytes)>& sink = nullptr) {
  const std::unique_ptr<FileReader> reader = file.store->OpenReader(file.path);
  std::array<Buffer, 2> spaces;
  ThreadPool behind(1);
  uint32_t crc = 0;
  for (uint64_t done = 0, turn = 0; done < size; ++turn, CheckInterrupt()) {
    const MutableBytes block = spaces[turn % 2].Reserve(std::min(size - done, block_bytes));
    reader->ReadInto(done, block);
    crc = Crc32c(block, crc);
    done += block.size();
    behind.Wait();
    if (sink) done < size ? behind.Submit([&sink, block] { sink(block); }) : sink(block);
  }
  return crc;
}

uint32_t CrcOfFile(const Location& file, uint64_t size) {
  return StreamFile(file, size, file.store->traits().block_bytes);
}

// The files of a checkpoint. One that is a single file has one, with no name.
std::vector<FileInfo> FilesToCopy(const Location& checkpoint) {
  const std::optional<FileInfo> info = checkpoint.store->Stat(checkpoint.path);
  if (!info) return {};
  if (!info->is_directory) return {{.size = info->size}};
  std::vector<FileInfo> files = checkpoint.store->Walk(checkpoint.path);
  std::erase_if(files, [](const FileInfo& file) {
    const std::string_view name = BaseName(file.name);
    return IsSystemLitter(name) || name.starts_with(kClaimPrefix) || WriterOfDraft(name);
  });
  return files;
}

class CheckpointCopy {
 public:
  CheckpointCopy(Checkpoint source, Location destination, const Progress& on_progress,
                 CopiedBytes& bytes)
      : source_(std::move(source)),
        destination_(std::move(destination)),
        files_(FilesToCopy(source_.location)),
        on_progress_(on_progress),
        bytes_(bytes) {
    if (files_.empty()) Fail(ErrorCode::kNotFound, "{} has gone", source_.location.Shown());
    std::erase_if(files_, [](const FileInfo& file) { return file.name == kTombstoneName; });
    // The record gives each chunk of these a checksum, so reading the chunks is check enough.
    for (const DataFile& file : source_.files) {
      if (!source_.id.empty() && IsOurDataFileName(BaseName(file.path)))
        checksummed_.insert(file.path);
    }
  }

  bool Run(const CopyBase& base, ReadAttempt& attempt) {
    if (IsThereAlready()) return false;
    for (const Problem& problem : source_.problems) {
      if (problem.loses_data) FailDamaged(problem.message);
    }
    OpenFolder();
    try {
      if (base.location) LinkSharedFiles(*base.location);
      CopyFiles();
      CheckChunksOfCopy(base.is_checked);
      attempt.ConfirmSuccess();
    } catch (const Error& error) {
      // After an interrupt or a failure of the storage, the next copy has use for the files.
      if (error.code() != ErrorCode::kCancelled && error.code() != ErrorCode::kStorage) {
        TryCleanUp(folder_, [&] { Discard(); });
      }
      throw;
    }
    const InterruptScope shield(nullptr);
    in_place_ ? PublishInPlace() : PublishStaged();
    SyncAncestors(destination_);
    return true;
  }

 private:
  Store& store() const { return *destination_.store; }
  bool is_one_file() const { return files_[0].name.empty(); }
  Location tombstone() const { return destination_ / kTombstoneName; }

  [[noreturn]] void FailDamaged(const std::string& what) const {
    Fail(ErrorCode::kCorrupt,
         "{0} is damaged, and was not copied: {1}\nRun `shardkeep verify {0}`.",
         source_.location.Shown(), what);
  }

  bool IsThereAlready() {
    const std::vector<FileInfo> there = FilesToCopy(destination_);
    if (there.empty()) return false;
    const auto has = [&](const FileInfo& file) {
      const auto found = std::ranges::lower_bound(there, file.name, {}, &FileInfo::name);
      return found != there.end() && found->name == file.name && found->size == file.size;
    };
    const bool has_tombstone = std::ranges::count(there, kTombstoneName, &FileInfo::name) > 0;
    if (has_tombstone && Folder(destination_).IsRestOfDeletedStep()) return false;
    // Data files are named after their save, so other names alone show another checkpoint.
    const bool is_same = std::ranges::all_of(files_, [&](const FileInfo& file) {
      if (!has(file)) return has_tombstone && CommitsInPlace(file);
      return IsDataFileName(BaseName(file.name)) ||
             CrcOfFile(source_.location / file.name, file.size) ==
                 CrcOfFile(destination_ / file.name, file.size);
    });
    if (!is_same) {
      Fail(ErrorCode::kExists,
           "{} is there, and is not a whole copy of {}. Remove it, or copy to another folder.",
           destination_.Shown(), source_.location.Shown());
    }
    if (has_tombstone) PublishInPlace();  // A copy was killed in step 5.
    return true;
  }

  // Step 1.
  void OpenFolder() {
    const Location parent = destination_.Parent();
    MakeDirectories(parent);
    const bool has_folders = store().abilities().keeps_directories;
    in_place_ = is_one_file() ? !has_folders
                              : store().RenamesIn(parent.path) != Renames::kFolders ||
                                    store().Stat(tombstone().path);
    folder_ = in_place_ ? destination_ : StagingLocation(destination_, id_.text());
    if (is_one_file()) return;
    if (!in_place_) {
      for (const std::string& name :
           RemoveDeadStaging(parent, StagingPrefix(destination_), {.dry_run = true})) {
        if (store().Stat(folder_.path) || !TryToRenameFolder(parent / name, folder_))
          RemoveStaging(parent / name);
      }
    }
    MakeDirectories(folder_);
    if (in_place_)
      PutFiles(folder_, {{std::string(kTombstoneName), std::string(kCopyTombstone)}},
               PutMode::kReplace);
    std::vector<std::string> strays;
    for (FileInfo& file : store().Walk(folder_.path)) {
      if (in_place_ && file.name == kTombstoneName) continue;
      const auto wanted = std::ranges::lower_bound(files_, file.name, {}, &FileInfo::name);
      const bool may_stay =
          wanted != files_.end() && wanted->name == file.name && wanted->size == file.size;
      may_stay ? void(left_over_.insert(file.name)) : strays.push_back(file.name);
    }
    RemoveFiles(folder_, strays);
    for (const FileInfo& file : files_) {
      for (auto path = ParentPath(file.name); !path.empty(); path = ParentPath(path))
        subfolders_.emplace(path);
    }
    for (const std::string& name : subfolders_) store().MakeDirectory((folder_ / name).path);
  }

  // Step 2.
  void LinkSharedFiles(const Location& base) {
    const auto shared = FilesSharedWith(base, source_.location, files_);
    const std::vector<std::pair<std::string, std::string>> links(shared.begin(), shared.end());
    ParallelFor(links.size(), store().traits().parallelism, [&](size_t i, int /*worker*/) {
      const auto& [name, original] = links[i];
      const auto file = std::ranges::lower_bound(files_, name, {}, &FileInfo::name);
      const std::optional<FileInfo> info = store().Stat((base / original).path);
      if (!checksummed_.contains(name) || file == files_.end() || !info || info->size != file->size)
        return;
      if (left_over_.contains(name)) store().Remove((folder_ / name).path);
      const bool is_linked = store().Link((base / original).path, (folder_ / name).path);
      const std::lock_guard lock(mutex_);
      if (is_linked) linked_.insert(name);
      if (is_linked) bytes_.shared += file->size;
    });
  }

  void CopyFiles() {
    std::vector<const FileInfo*> files;
    for (const FileInfo& file : files_) {
      if (linked_.contains(file.name) || (in_place_ && CommitsInPlace(file))) continue;
      files.push_back(&file);
      total_bytes_ += file.size;
    }
    ParallelFor(files.size(), std::min(store().traits().parallelism, kMostFilesInFlight),
                [&](size_t i, int /*worker*/) { CopyFile(*files[i]); });
    if (is_one_file()) return;
    for (const std::string& name : subfolders_) store().SyncDirectory((folder_ / name).path);
    store().SyncDirectory(folder_.path);
  }

  void CopyFile(const FileInfo& file) {
    const Location from = source_.location / file.name;
    const Location to = folder_ / file.name;
    if (left_over_.contains(file.name)) {
      if (store().Stat(to.path) && CrcOfFile(from, file.size) == CrcOfFile(to, file.size)) {
        store().SyncFile(to.path);
        return Advance(file.size, /*was_sent=*/false);
      }
      store().Remove(to.path);  // It may be a link, whose other name must stay as it is.
    }
    const std::unique_ptr<FileWriter> writer = store().OpenWriter(to.path, file.size);
    const uint32_t crc =
        StreamFile(from, file.size, store().traits().block_bytes, [&](Bytes block) {
          writer->Append(block);
          Advance(block.size(), /*was_sent=*/true);
        });
    writer->Finish();
    if (checksummed_.contains(file.name) || CrcOfFile(to, file.size) == crc) return;
    Fail(ErrorCode::kStorage, "{} does not read back as it was written", to.Shown());
  }

  void Advance(uint64_t bytes, bool was_sent) {
    const std::lock_guard lock(mutex_);
    if (was_sent) bytes_.sent += bytes;
    if (on_progress_)
      on_progress_("copying " + Printable(BaseName(destination_.path)), done_bytes_ += bytes,
                   total_bytes_);
  }

  // Step 3. The source's own description serves, since the copy has every chunk at the same place.
  void CheckChunksOfCopy(bool base_is_checked) {
    Checkpoint copy = source_;
    copy.problems.clear();
    copy.directory = is_one_file() ? source_.directory : folder_;
    std::erase_if(copy.leaves, [&](const Leaf& leaf) {
      return base_is_checked && std::ranges::all_of(leaf.array.chunks, [&](const ChunkRef& chunk) {
               return linked_.contains(copy.files[chunk.file].path);
             });
    });
    ReadEveryChunk(copy, {.on_progress = on_progress_});
    if (copy.problems.empty()) {
      if (!source_.attached.empty()) CheckCustomFiles(source_);
      if (!std::ranges::any_of(source_.problems, &Problem::loses_data)) return;
      FailDamaged(source_.problems.back().message);
    }
    Checkpoint original = source_;
    if (Examine(original, {}).state == Health::kDamaged) FailDamaged(copy.problems[0].message);
    Fail(ErrorCode::kCorrupt, "the copy of {} does not read back, though the source does: {}{}",
         source_.location.Shown(), copy.problems[0].message,
         linked_.empty()
             ? ""
             : "\nIt shares files with the step before it. Run `shardkeep verify` on the copy.");
  }

  // Step 5.
  void PublishStaged() {
    try {
      is_one_file() ? store().MoveFile(folder_.path, destination_.path, PutMode::kExclusive)
                    : store().Rename(folder_.path, destination_.path);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound && !store().Stat(destination_.path))
        FailRemoved(folder_);
      if (error.code() != ErrorCode::kExists && error.code() != ErrorCode::kNotFound) throw;
      Discard();
      // Another copy has come first, or a network file system has sent the request twice.
      if (!IsThereAlready()) FailOvertaken(destination_);
    }
  }

  void PublishInPlace() {
    if (is_one_file()) return;
    std::vector<NamedBytes> committing;
    for (const std::string_view name : kCommittingNames) {
      const auto file = std::ranges::find(files_, name, &FileInfo::name);
      if (file == files_.end()) continue;
      committing.push_back(
          {file->name, source_.location.store->Get((source_.location / name).path, file->size)});
    }
    // A manager there takes a tombstone for a deletion to finish, and so may have removed files.
    const auto is_whole = [&] {
      const std::vector<FileInfo> there = FilesToCopy(destination_);
      return std::ranges::all_of(files_, [&](const FileInfo& file) {
        return CommitsInPlace(file) ||
               std::ranges::binary_search(there, file.name, {}, &FileInfo::name);
      });
    };
    if (!is_whole()) FailRemoved(destination_);
    for (const NamedBytes& file : committing) PutFiles(destination_, {file}, PutMode::kReplace);
    store().Remove(tombstone().path);
    store().SyncDirectory(destination_.path);
    if (is_whole()) return;
    DeleteStep(destination_);
    FailRemoved(destination_);
  }

  void Discard() { in_place_ ? DeleteStep(folder_) : store().RemoveAll(folder_.path); }

  Checkpoint source_;
  Location destination_;
  std::vector<FileInfo> files_;  // By name.
  std::set<std::string> checksummed_;
  const Progress& on_progress_;
  WriterId id_;
  bool in_place_ = false;
  Location folder_;  // Where the files go.
  std::set<std::string> subfolders_;
  std::set<std::string> left_over_;  // By an earlier copy, with the right size.

  std::mutex mutex_;
  CopiedBytes& bytes_;
  std::set<std::string> linked_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

bool CopyCheckpoint(Checkpoint source, const Location& destination, const CopyBase& base,
                    ReadAttempt& attempt, const Progress& on_progress, CopiedBytes& bytes) {
  return CheckpointCopy(std::move(source), destination, on_progress, bytes).Run(base, attempt);
}

}  // namespace shardkeep
