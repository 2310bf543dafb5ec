#include <algorithm>
#include <cerrno>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "ocdbt/reader.h"
#include "open/unfinished.h"
#include "record/file_names.h"
#include "record/record.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

std::optional<Record> DecodeIfWhole(const std::string& bytes) {
  try {
    return DecodeRecord(bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    return std::nullopt;
  }
}

// Only a bound: each pass but the first follows another writer's commit, or its removal of a
// folder.
constexpr int kMaxIndexPasses = 20;

// The in-place commit. The data files go into the destination, under names that no other save uses,
// so an old checkpoint there stays whole.
//   1. Before any data, put the save's claim file there. It goes if the folder is exchanged for
//      another, or if somebody takes this writer for dead, and it never comes back.
//   2. Once the data is written, sync the folder and those above it, and write a draft of the
//      record beside the claim. From here on, interrupts are held off.
//   3. Check that the claim is still there. Then the data and the draft are in one folder, and
//      whoever takes the data away from now on takes the draft first.
//   4. Move the draft to the record's name, and sync. This is the commit. A bucket has no drafts,
//      and takes the record in one conditional request.
//   5. Withdraw the record if the data has gone all the same. Where nothing can be renamed, step 4
//      can succeed without the draft, so there the loss of the claim is enough.
//   6. If a checkpoint is being replaced, remove its marker, and then the files by which Orbax
//      would enter it. Write the index files, with the marker last, and remove the old ones.
//   7. Read the record back. If another writer's has replaced it, repeat from 6 for that one.
//   8. Remove the data of the old checkpoint and of dead writers, this save's if it lost, and the
//      claim.
class InPlace final : public Commit {
 public:
  InPlace(Location destination, std::string id, const Options& options, DestinationState found)
      : destination_(std::move(destination)),
        id_(std::move(id)),
        overwrite_(options.overwrite),
        is_part_(options.is_part),
        bytes_(options.bytes),
        found_(std::move(found)) {}

  const Location& directory() const override { return destination_; }

  void Begin(bool /*has_followers*/) override {
    RemoveLeftoversAt(destination_, found_, bytes_);
    MakeDirectories(destination_);
    if (is_part_) return;
    // The store remembers the answer, and could not try it out on a disk that the data has filled.
    store().RenamesIn(destination_.path);
    CreateIn(destination_.Parent(), BaseName(destination_.path), [&] {
      store().Put(ClaimFile(), IsReplacing() ? "\n" : kClaimOfNew, PutMode::kUnseen);
    });
  }

  void Publish(const Contents& contents) override {
    IndexFiles index = MakeIndexFiles(contents);
    store().SyncDirectory(destination_.path);
    SyncAncestors(destination_);
    if (has_drafts()) store().Put(DraftFile(), index.record, PutMode::kUnseen);
    CheckInterrupt();

    const InterruptScope shield(nullptr);
    if (overwrite_) replaced_id_ = CurrentId();
    const std::optional<Location> missing = MissingOwnFile(destination_, contents.files);
    if (!HasClaim()) FailLostClaim();
    if (missing) FailRemoved(*missing);
    PutRecord(index.record);
    const bool has_moved_draft = store().RenamesIn(destination_.path) != Renames::kNothing;
    const bool is_lost =
        has_moved_draft ? MissingOwnFile(destination_, contents.files).has_value() : !HasClaim();
    if (is_lost && CurrentId() == id_) {
      must_withdraw_ = true;
      FailLostClaim();
    }
    store().SyncDirectory(destination_.path);
    const std::optional<bool> has_won = SettleIndexFiles(index);
    TryCleanUp(destination_, [&] {
      if (has_won) RemoveOldData(PathsOf(index));
      has_won == false ? RemoveOwnFiles() : store().Remove(ClaimFile());
    });
  }

  void PublishPart(int rank) override {
    PutFiles(destination_, {{PartMarkerPath(id_, rank), "\n"}}, PutMode::kUnseen);
    SyncAncestors(destination_);
    // A record of this save shows that the folder is process 0's as well, which has cleaned it.
    if (found_.kind == DestinationState::Kind::kAbsent || CurrentId() == id_) return;
    TryCleanUp(destination_, [&] {
      RemoveOldIndexFiles(found_.files, {});
      RemoveOldData({});
    });
  }

  void Abandon() override {
    const bool is_current = tried_record_ && CurrentId() == id_;
    if (is_current && IsReplacing()) {
      // The old checkpoint may no longer be there to fall back on, so the new one stays. If it was
      // withdrawn at once, the old record's copy and all its data are still there.
      if (!must_withdraw_) return store().Remove(ClaimFile());
      RemoveDurably({std::string(kRecordName)});
    } else if (is_current || is_deleted_) {
      RemoveDurably({std::string(orbax::kCommitFileName)});
      RemoveDurably({written_.begin(), written_.end()});
      if (CurrentId() == id_) RemoveDurably({std::string(kRecordName)});
    } else if (record_may_arrive_) {
      return;
    } else if (tried_record_ && has_drafts()) {
      // Without the claim, the start of a record would look like damage. One that is still there
      // is for the next save to remove, and one that has been removed must stay so.
      if (move_has_failed_ && store().Stat(RecordPath()) && HoldsUnfinishedSave(destination_))
        return;
      store().SyncDirectory(destination_.path);
    }
    RemoveOwnFiles();
    if (found_.kind == DestinationState::Kind::kAbsent && store().abilities().keeps_directories) {
      store().Remove(destination_.path);
    }
  }

 private:
  Store& store() const { return *destination_.store; }
  std::string RecordPath() const { return (destination_ / kRecordName).path; }
  std::string ClaimFile() const { return (destination_ / ClaimPath(id_)).path; }
  std::string DraftFile() const { return DraftPath(RecordPath(), id_); }
  bool has_drafts() const { return store().abilities().keeps_directories; }

  bool IsReplacing() const {
    return found_.kind == DestinationState::Kind::kCheckpoint || !replaced_id_.empty();
  }

  static std::set<std::string> PathsOf(const IndexFiles& index) {
    std::set<std::string> paths = {std::string(kRecordName), index.marker.path};
    for (const NamedBytes& file : index.others) paths.insert(file.path);
    for (const FileDigest& file : index.attached) paths.insert(file.path);
    return paths;
  }

  std::string CurrentId() const { return IdOfRecord(destination_ / kRecordName); }

  // By reading it, since a network file system may answer Stat from its cache.
  bool HasClaim() const { return ReadIfThere(ClaimFile()).has_value(); }

  std::optional<std::string> ReadIfThere(const std::string& path) const {
    try {
      return store().Get(path, kMaxRecordBytes);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      return std::nullopt;
    }
  }

  [[noreturn]] void FailLostClaim() const {
    const std::string current = CurrentId();
    const bool is_overtaken = !current.empty() && current != found_.id && current != id_;
    is_overtaken ? FailOvertaken(destination_) : FailRemoved(destination_ / ClaimPath(id_));
  }

  void PutRecord(const std::string& record) {
    tried_record_ = true;
    const PutMode mode = overwrite_ ? PutMode::kReplace : PutMode::kExclusive;
    try {
      has_drafts() ? store().MoveFile(DraftFile(), RecordPath(), mode)
                   : store().Put(RecordPath(), record, mode);
    } catch (const Error& error) {
      // In a bucket, even a refusal may follow an attempt that is still on its way.
      record_may_arrive_ =
          error.error_number() == ETIMEDOUT ||
          (error.code() == ErrorCode::kStorage && store().abilities().may_act_after_failing);
      move_has_failed_ = error.code() != ErrorCode::kExists && error.code() != ErrorCode::kNotFound;
      if (move_has_failed_) throw;
      // A request that was sent twice can collide with its own success.
      if (CurrentId() == id_) return;
      if (error.code() == ErrorCode::kNotFound) FailLostClaim();
      Fail(ErrorCode::kExists, "another writer committed a checkpoint to {} first",
           destination_.Shown());
    }
  }

  // Steps 6 and 7. Index files have fixed names, so racing writers may mix them. But each writer
  // reads the record after its last change to them, so the one that is last puts them right.
  // Leaves the winner's in `index`, and returns whether that is this save. Returns nothing if
  // another writer is just replacing the record, which takes two steps on some mounts.
  std::optional<bool> SettleIndexFiles(IndexFiles& index) {
    bool has_won = true;
    for (int pass = 1;; ++pass) {
      bool is_written = true;
      try {
        PutIndexFiles(index, /*replacing=*/!has_won || IsReplacing());
        std::vector<std::string> old(written_.begin(), written_.end());
        old.insert(old.end(), found_.files.begin(), found_.files.end());
        TryCleanUp(destination_, [&] { RemoveOldIndexFiles(old, PathsOf(index)); });
      } catch (const Error& error) {
        // Another writer has exchanged the folder, or removed one inside it.
        if (error.error_number() != ENOENT || pass == kMaxIndexPasses) throw;
        is_written = false;
      }
      std::string current = ReadIfThere(RecordPath()).value_or("");
      if (current == index.record) {
        if (is_written) return has_won;
        continue;
      }
      const std::optional<Record> record = DecodeIfWhole(current);
      if (!record) {
        if (IsRecordBeingReplaced()) return std::nullopt;
        if (!CurrentId().empty()) continue;
        is_deleted_ = true;
        FailRemoved(destination_ / kRecordName);
      }
      has_won = false;
      index = MakeIndexFiles(*record);
      index.record = std::move(current);
    }
  }

  bool IsRecordBeingReplaced() const {
    return overwrite_ && !store().List(destination_.path, DraftPath(kRecordName, "")).empty();
  }

  void PutIndexFiles(const IndexFiles& index, bool replacing) {
    std::vector<NamedBytes> files;
    std::vector<NamedBytes> item_markers;
    std::vector<std::string> entries;
    for (const NamedBytes& file : index.others) {
      written_.insert(file.path);
      const std::string_view name = BaseName(file.path);
      (name == orbax::kCommitFileName ? item_markers : files).push_back(file);
      if (name == orbax::kCommitFileName || name == orbax::kTreeMetadataName ||
          name == ocdbt::kManifestName) {
        entries.push_back(file.path);
      }
    }
    if (replacing) {
      // Orbax must not find a mixture of old and new files that it would read as a checkpoint.
      RemoveDurably({index.marker.path});
      RemoveDurably(entries);
    }
    // A bucket shows a file whole in any mode, and this one costs it the fewest requests.
    const PutMode mode =
        store().abilities().publishes_whole_files ? PutMode::kUnseen : PutMode::kReplace;
    PutFiles(destination_, files, mode);
    if (!item_markers.empty()) PutFiles(destination_, item_markers, mode);
    PutFiles(destination_, {index.marker}, mode);
  }

  void RemoveDurably(std::vector<std::string> files) {
    if (store().abilities().answers_quickly) {
      std::erase_if(files, [&](auto& file) { return !store().Stat((destination_ / file).path); });
    }
    ParallelFor(files.size(), store().traits().parallelism,
                [&](size_t i, int /*worker*/) { store().Remove((destination_ / files[i]).path); });
    std::set<std::string> folders;
    for (const std::string& file : files) folders.insert((destination_ / file).Parent().path);
    for (const std::string& folder : folders) store().SyncDirectory(folder);
  }

  void RemoveOwnFiles() {
    std::vector<std::string> files;
    for (FileInfo& file : store().Walk(destination_.path)) {
      if (WriterOfFile(file.name) == id_) files.push_back(std::move(file.name));
    }
    // RemoveFiles removes only the folders of the files that it is given. Naming a data file, which
    // need not exist, makes it take a data folder that was made and never used.
    if (store().abilities().keeps_directories) files.push_back(DataFilePath("", id_, 0, 0));
    RemoveFiles(destination_, files);
  }

  // The files of the destination, apart from those of other checkpoints that are kept inside it.
  // An item's record is among the old checkpoint's files or the new one's, which are `current`.
  std::vector<FileInfo> WalkOwnFolders(const std::set<std::string>& current) const {
    std::vector<FileInfo> listing = store().Walk(destination_.path);
    std::set<std::string, std::less<>> others;
    for (const FileInfo& file : listing) {
      if (BaseName(file.name).starts_with(kRecordName) && !WriterOfDraft(file.name) &&
          !current.contains(file.name) &&
          (found_.id.empty() || std::ranges::find(found_.files, file.name) == found_.files.end())) {
        others.emplace(ParentPath(file.name));
      }
    }
    std::erase_if(listing, [&](const FileInfo& file) {
      const std::string_view tree = ParentPath(ParentPath(file.name));
      return !tree.empty() && (others.contains(tree) || !ParentPath(tree).empty());
    });
    return listing;
  }

  // Takes out of `files`, and removes, those in folders that no save uses. A listing follows
  // symbolic links, so removing them one by one could reach outside the checkpoint.
  void RemoveWholeFolders(std::vector<std::string>& files, const std::vector<FileInfo>& listing,
                          const std::set<std::string>& keep) {
    std::set<std::string_view> used = {orbax::kDataFolder};
    for (const std::string& path : keep) used.insert(TopName(path));
    for (const FileInfo& file : listing) {
      if (WriterOfFile(file.name)) used.insert(TopName(file.name));
    }
    std::set<std::string> folders;
    std::erase_if(files, [&](const std::string& file) {
      if (ParentPath(file).empty() || used.contains(TopName(file))) return false;
      folders.emplace(TopName(file));
      return true;
    });
    for (const std::string& folder : folders) store().RemoveAll((destination_ / folder).path);
  }

  // Removes those of `files` whose names a later save may use again, other than `keep`.
  void RemoveOldIndexFiles(std::vector<std::string> files, const std::set<std::string>& keep) {
    std::erase_if(files, [&](auto& file) { return keep.contains(file) || WriterOfFile(file); });
    if (files.empty()) return;
    if (found_.id.empty()) RemoveWholeFolders(files, WalkOwnFolders(keep), keep);
    RemoveFiles(destination_, files);
  }

  // Removes the files that are named after the replaced save or a dead one, other than `keep`.
  void RemoveOldData(const std::set<std::string>& keep) {
    if (!IsReplacing() && found_.kind != DestinationState::Kind::kUnused) return;
    std::vector<FileInfo> listing = WalkOwnFolders(keep);
    std::vector<std::string> files;
    // Those of a handler that wraps another have the id of the save that it made.
    for (const std::string& file : found_.files) {
      const std::optional<std::string_view> writer = WriterOfFile(file);
      if (writer && writer != found_.id && !keep.contains(file)) files.push_back(file);
    }
    std::erase_if(listing, [&](const FileInfo& file) {
      const std::optional<std::string_view> writer = WriterOfFile(file.name);
      if (!writer || writer == id_ || keep.contains(file.name)) return true;
      if (writer != replaced_id_ && writer != found_.id) return false;
      // A replaced writer that is still at work needs its claim.
      const bool is_claim = file.name.starts_with(kClaimPrefix);
      if (!is_claim) files.push_back(file.name);
      return !is_claim;
    });
    RemoveFiles(destination_, files);
    RemoveDeadSaves(destination_, listing);
  }

  Location destination_;
  std::string id_;
  bool overwrite_;
  bool is_part_;
  uint64_t bytes_;
  DestinationState found_;
  bool tried_record_ = false;
  bool move_has_failed_ = false;  // Not for a lost race, but for an error of the storage.
  std::string replaced_id_;       // Of the record that ours replaced, perhaps newer than `found_`.
  // The request went unanswered. If it still takes effect, its data files must be there.
  bool record_may_arrive_ = false;
  bool must_withdraw_ = false;
  bool is_deleted_ = false;        // Somebody has removed the record after the commit.
  std::set<std::string> written_;  // The index files that this save may have written.
};

}  // namespace

std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      const Commit::Options& options, DestinationState found) {
  return std::make_unique<InPlace>(destination, id, options, std::move(found));
}

}  // namespace shardkeep
