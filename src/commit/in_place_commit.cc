#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "ocdbt/reader.h"
#include "record/file_names.h"
#include "record/record.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// The in-place commit. The data files are already in the destination, under names that no other
// save uses, so an old checkpoint there is still whole.
//   1. Sync the folder and those above it, and check that nobody has cleared it. From here on,
//      interrupts are held off.
//   2. Create the record, or replace it when overwriting, and sync. This is the commit.
//   3. If a checkpoint is being replaced, remove its marker, and then the files by which Orbax
//      would enter it.
//   4. Write the index files, with the marker last.
//   5. Read the record back. If another writer's has replaced it, repeat from 3 for that one.
//   6. Remove the files of the old checkpoint and of dead writers, and this save's if it lost.
class InPlace final : public Commit {
 public:
  InPlace(Location destination, std::string id, bool overwrite, DestinationState found)
      : destination_(std::move(destination)),
        id_(std::move(id)),
        overwrite_(overwrite),
        found_(std::move(found)) {}

  const Location& directory() const override { return destination_; }

  void Publish(const Contents& contents) override {
    IndexFiles index = MakeIndexFiles(contents);
    store().SyncDirectory(destination_.path);
    SyncAncestors(destination_);
    CheckStillThere(destination_, contents.files);
    CheckInterrupt();

    const InterruptScope shield(nullptr);
    PutRecord(index.record);
    store().SyncDirectory(destination_.path);
    // Steps 3 to 5. Racing writers may mix their index files, so each checks afterwards whose
    // record won, and writes that one's files if they are not the ones that it has just written.
    bool superseded = false;
    for (;; superseded = true) {
      PutIndexFiles(index, /*replacing=*/superseded || IsReplacing());
      std::string current = store().Get(RecordPath(), kMaxRecordBytes);
      if (current == index.record) break;
      index = MakeIndexFiles(DecodeRecord(current));
      index.record = std::move(current);
    }
    TryCleanUp(destination_, [&] {
      RemoveObsolete(PathsOf(index));
      if (superseded) RemoveOwnFiles();
    });
  }

  void PublishPart(int rank) override {
    PutFiles(destination_, {{PartMarkerPath(id_, rank), "\n"}}, PutMode::kUnseen);
    SyncAncestors(destination_);
    // A record of this save shows that the folder is process 0's as well, which has cleaned it.
    if (found_.kind == DestinationState::Kind::kAbsent || CurrentId() == id_) return;
    TryCleanUp(destination_, [&] { RemoveObsolete({}); });
  }

  void Abandon() override {
    if (tried_record_ && CurrentId() == id_) {
      // The old checkpoint is no longer there to fall back on, so the new one stays.
      if (IsReplacing()) return;
      const Record record = DecodeRecord(store().Get(RecordPath(), kMaxRecordBytes));
      std::vector<std::string> files = {std::string(kRecordCopyName)};
      for (const FileDigest& file : record.index_files) files.push_back(file.path);
      RemoveDurably({std::string(orbax::kCommitFileName)});
      RemoveDurably(files);
      RemoveDurably({std::string(kRecordName)});
    } else if (record_may_arrive_) {
      return;
    }
    RemoveOwnFiles();
    if (found_.kind == DestinationState::Kind::kAbsent && store().abilities().keeps_directories) {
      store().Remove(destination_.path);
    }
  }

 private:
  Store& store() const { return *destination_.store; }
  std::string RecordPath() const { return (destination_ / kRecordName).path; }

  bool IsReplacing() const {
    return found_.kind == DestinationState::Kind::kCheckpoint || !replaced_id_.empty();
  }

  static std::set<std::string> PathsOf(const IndexFiles& index) {
    std::set<std::string> paths = {std::string(kRecordName), index.marker.path};
    for (const NamedBytes& file : index.others) paths.insert(file.path);
    for (const FileDigest& file : index.attached) paths.insert(file.path);
    return paths;
  }

  // Empty if there is no record that can be read.
  std::string CurrentId() const {
    try {
      return DecodeRecord(store().Get(RecordPath(), kMaxRecordBytes)).id;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage) throw;
      return "";
    }
  }

  void PutRecord(const std::string& record) {
    if (overwrite_) replaced_id_ = CurrentId();
    tried_record_ = true;
    try {
      store().Put(RecordPath(), record, overwrite_ ? PutMode::kReplace : PutMode::kExclusive);
    } catch (const Error& error) {
      // In a bucket, even a refusal may follow an attempt that is still on its way.
      record_may_arrive_ =
          error.error_number() == ETIMEDOUT ||
          (error.code() == ErrorCode::kStorage && store().abilities().may_act_after_failing);
      if (error.code() != ErrorCode::kExists) throw;
      // A request that was sent twice can collide with its own success.
      if (CurrentId() == id_) return;
      Fail(ErrorCode::kExists, "another writer committed a checkpoint to {} first",
           destination_.Shown());
    }
  }

  void PutIndexFiles(const IndexFiles& index, bool replacing) {
    std::vector<NamedBytes> files;
    std::vector<NamedBytes> item_markers;
    std::vector<std::string> entries;
    for (const NamedBytes& file : index.others) {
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
      if (BaseName(file.name).starts_with(kRecordName) && !current.contains(file.name) &&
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

  // Removes the old checkpoint's files other than `keep`, and those of dead writers.
  void RemoveObsolete(const std::set<std::string>& keep) {
    if (!IsReplacing() && found_.kind != DestinationState::Kind::kUnused) return;
    std::vector<std::string> files = found_.files;
    const std::vector<FileInfo> listing = WalkOwnFolders(keep);
    if (found_.id.empty()) RemoveWholeFolders(files, listing, keep);
    std::map<std::string_view, int64_t> last_change;
    for (const FileInfo& file : listing) {
      if (const auto writer = WriterOfFile(file.name); writer && writer != id_) {
        last_change[*writer] = std::max(last_change[*writer], file.modified_ns);
      }
    }
    std::erase_if(last_change, [&](auto& writer) {
      return !IsAbandoned(writer.first, writer.second, store().clock());
    });
    // A dead writer may have committed before it died, so spare the one whose record is current.
    // The record is read only now, since a writer that was already dead cannot commit afterwards.
    if (!last_change.empty()) last_change.erase(CurrentId());
    for (const FileInfo& file : listing) {
      const std::optional<std::string_view> writer = WriterOfFile(file.name);
      if (writer && (writer == replaced_id_ || last_change.contains(*writer))) {
        files.push_back(file.name);
      }
    }
    std::ranges::sort(files);
    files.erase(std::unique(files.begin(), files.end()), files.end());
    std::erase_if(files, [&](const std::string& file) { return keep.contains(file); });
    RemoveFiles(destination_, files);
  }

  Location destination_;
  std::string id_;
  bool overwrite_;
  DestinationState found_;
  bool tried_record_ = false;
  std::string replaced_id_;  // Of the record that ours replaced, perhaps newer than `found_`.
  // The request went unanswered. If it still takes effect, its data files must be there.
  bool record_may_arrive_ = false;
};

}  // namespace

std::unique_ptr<Commit> InPlaceCommit(const Location& destination, const std::string& id,
                                      bool overwrite, DestinationState found) {
  return std::make_unique<InPlace>(destination, id, overwrite, std::move(found));
}

}  // namespace shardkeep
