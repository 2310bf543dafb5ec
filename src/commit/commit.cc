#include "commit/commit.h"

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "commit/destination_state.h"
#include "commit/leftovers.h"
#include "record/file_names.h"
#include "record/record.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// The staged commit. The data files are already in a staging folder beside the destination.
//   1. Write the record and the index files there too, and sync them. No reader looks there.
//   2. Check that nobody has cleared the folder. From here on, interrupts are held off.
//   3. Rename it to the destination, or exchange the two if a checkpoint is being overwritten.
//      This is the commit.
//   4. Sync the folders above, which makes the new name durable.
//   5. After an exchange, remove the old checkpoint, which now has the staging name.
class StagedCommit final : public Commit {
 public:
  StagedCommit(Location destination, std::string id, Options options, DestinationState found)
      : destination_(std::move(destination)),
        id_(std::move(id)),
        staging_(StagingLocation(destination_, id_)),
        options_(std::move(options)),
        found_(std::move(found)) {}

  const Location& directory() const override { return staging_; }

  void Begin(bool has_followers) override {
    RemoveLeftoversAt(destination_, found_, options_.bytes);
    MakeDirectories(staging_);
    // Before any file, since the files take their group and their access lists from the folder.
    if (found_.kind != DestinationState::Kind::kAbsent) {
      store().CopyAccess(destination_.path, staging_.path);
    }
    has_claim_ = has_followers;
    if (has_claim_) store().Put((staging_ / ClaimPath(id_)).path, "\n", PutMode::kUnseen);
  }

  void Publish(const Contents& contents) override {
    if (has_claim_) store().Remove((staging_ / ClaimPath(id_)).path);
    IndexFiles index = MakeIndexFiles(contents);
    index.others.push_back({std::string(kRecordName), std::move(index.record)});
    index.others.push_back(std::move(index.marker));
    PutFiles(staging_, index.others, PutMode::kUnseen);
    CheckInterrupt();

    const InterruptScope shield(nullptr);
    if (const auto missing = MissingOwnFile(staging_, contents.files)) FailRemoved(*missing);
    const bool exchanged = MoveIntoPlace();
    SyncAncestors(destination_);
    if (exchanged) TryCleanUp(staging_, [&] { RemoveReplaced(); });
  }

  void PublishPart(int /*rank*/) override { SK_CHECK(false); }

  void Abandon() override {
    // The staging name may hold the old checkpoint, which a power cut could still bring back.
    if (tried_exchange_) store().SyncDirectory(staging_.Parent().path);
    store().RemoveAll(staging_.path);
  }

 private:
  Store& store() const { return *destination_.store; }

  // Returns whether the staging name now holds an old checkpoint.
  bool MoveIntoPlace() {
    try {
      store().Rename(staging_.path, destination_.path);
      return false;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound) {
        // NFS sends a request again if the answer is lost, and the second finds the folder gone.
        if (IdOfRecord(destination_ / kRecordName) == id_) return false;
        FailRemoved(staging_);
      }
      if (error.code() != ErrorCode::kExists) throw;
    }
    // Whatever is there now may have come while the data was being written.
    const DestinationState now = ExamineDestination(
        destination_, options_.overwrite, /*among_others=*/false, options_.overwrite_option);
    const bool is_tried = found_.kind == DestinationState::Kind::kCheckpoint;
    if (now.has_other_files || !options_.overwrite ||
        !(is_tried || store().CanExchange(destination_.path))) {
      FailOvertaken(destination_);
    }
    if (!is_tried) store().CopyAccess(destination_.path, staging_.path);
    tried_exchange_ = true;
    try {
      store().Exchange(staging_.path, destination_.path);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      store().Stat(staging_.path) ? FailOvertaken(destination_) : FailRemoved(staging_);
    }
    return true;
  }

  // Files may have come into the old folder after the last look, and only now can no more come.
  void RemoveReplaced() const {
    if (!ExamineDestination(staging_, /*overwrite=*/true, /*among_others=*/true, "")
             .has_other_files) {
      return store().RemoveAll(staging_.path);
    }
    const Location aside = destination_.Parent() / fmt::format("replaced.{}", id_);
    store().Rename(staging_.path, aside.path);
    Log(LogLevel::kWarning,
        fmt::format("files were put into {} just as it was replaced. They are in {}, with the old "
                    "checkpoint",
                    destination_.Shown(), aside.Shown()));
  }

  Location destination_;
  std::string id_;
  Location staging_;
  Options options_;
  DestinationState found_;
  bool has_claim_ = false;
  bool tried_exchange_ = false;
};

}  // namespace

std::unique_ptr<Commit> Commit::Choose(const Location& destination, const std::string& id,
                                       const Options& options) {
  // A handler that wraps another has it save into the staging folder of the save that called it.
  const bool is_nested = options.among_others && !options.overwrite;
  if (!is_nested && IsTemporaryName(BaseName(destination.path))) {
    Fail(ErrorCode::kInvalid, "cannot save to {}: a name with \"{}\" marks an unfinished save",
         destination.Shown(), kTemporaryMark);
  }
  Store& store = *destination.store;
  DestinationState found = ExamineDestination(destination, options.overwrite, options.among_others,
                                              options.overwrite_option);
  bool staged = !options.in_place;
  switch (found.kind) {
    case DestinationState::Kind::kAbsent:
      break;
    case DestinationState::Kind::kEmpty:
      // The user's folder keeps its identity and permissions, but a step must appear at once.
      staged = staged && options.is_step;
      break;
    case DestinationState::Kind::kUnused:
      staged = false;
      break;
    case DestinationState::Kind::kCheckpoint:
      staged = staged && !found.has_other_files && store.CanExchange(destination.path);
      break;
  }
  if (staged && store.RenamesIn(destination.Parent().path) == Renames::kFolders) {
    return std::make_unique<StagedCommit>(destination, id, options, std::move(found));
  }
  return InPlaceCommit(destination, id, options, std::move(found));
}

// It leaves room for the rest within the 255 bytes of a name.
std::string StagingPrefix(const Location& destination) {
  std::string_view name = BaseName(destination.path);
  size_t size = std::min<size_t>(name.size(), 200);
  // Do not cut a UTF-8 character in two.
  while (size > 0 && size < name.size() && (name[size] & 0xc0) == 0x80) --size;
  return fmt::format("{}{}-", name.substr(0, size), kTemporaryMark);
}

Location StagingLocation(const Location& destination, const std::string& id) {
  return destination.Parent() / (StagingPrefix(destination) + id);
}

std::string IdOfRecord(const Location& file) {
  try {
    return DecodeRecord(file.store->Get(file.path, kMaxRecordBytes)).id;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled) throw;
    return "";
  }
}

void PutFiles(const Location& directory, const std::vector<NamedBytes>& files, PutMode mode) {
  Store& store = *directory.store;
  std::set<std::string> folders;  // Sorted, so each comes before those inside it.
  for (const NamedBytes& file : files) {
    for (auto path = ParentPath(file.path); !path.empty(); path = ParentPath(path)) {
      folders.insert((directory / path).path);
    }
  }
  for (const std::string& folder : folders) store.MakeDirectory(folder);
  const int threads = store.traits().parallelism;
  ParallelFor(files.size(), threads, [&](size_t i, int /*worker*/) {
    store.Put((directory / files[i].path).path, files[i].bytes, mode);
  });
  std::vector<std::string> changed(folders.begin(), folders.end());
  changed.push_back(directory.path);
  ParallelFor(changed.size(), threads,
              [&](size_t i, int /*worker*/) { store.SyncDirectory(changed[i]); });
}

void RemoveFiles(const Location& directory, const std::vector<std::string>& files) {
  Store& store = *directory.store;
  ParallelFor(files.size(), store.traits().parallelism,
              [&](size_t i, int /*worker*/) { store.Remove((directory / files[i]).path); });
  if (!store.abilities().keeps_directories) return;
  std::set<std::string_view, std::greater<>> folders;
  for (const std::string& file : files) {
    for (auto path = ParentPath(file); !path.empty(); path = ParentPath(path)) folders.insert(path);
  }
  for (const std::string_view folder : folders) store.Remove((directory / folder).path);
}

bool TryToRenameFolder(const Location& from, const Location& to) {
  Store& store = *from.store;
  if (store.RenamesIn(from.Parent().path) != Renames::kFolders) return false;
  try {
    store.Rename(from.path, to.path);
  } catch (const Error& error) {
    if (error.error_number() == EXDEV) return false;
    // NFS may report a rename that happened as failed.
    if (error.code() != ErrorCode::kNotFound || !store.Stat(to.path)) throw;
  }
  store.SyncDirectory(to.Parent().path);
  return true;
}

void PutNote(const Location& folder, std::string_view name, std::string_view contents) {
  Store& store = *folder.store;
  if (store.abilities().keeps_directories && !store.Stat(folder.path)) {
    store.MakeDirectory(folder.path);
    store.SyncDirectory(folder.Parent().path);
  }
  const PutMode mode =
      store.abilities().publishes_whole_files ? PutMode::kUnseen : PutMode::kReplace;
  store.Put((folder / name).path, contents, mode);
  store.SyncDirectory(folder.path);
}

bool RemoveFolderAtOnce(const Location& folder) {
  const WriterId id;
  const Location doomed =
      StagingLocation(folder.Parent() / FinalName(BaseName(folder.path)), id.text());
  try {
    if (!TryToRenameFolder(folder, doomed)) return false;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) return true;
    throw;
  }
  folder.store->RemoveAll(doomed.path);
  return true;
}

void RemoveStaging(const Location& folder) {
  if (!RemoveFolderAtOnce(folder)) folder.store->RemoveAll(folder.path);
}

void FailRemoved(const Location& place) {
  Fail(ErrorCode::kStorage, "{} was removed while the save was running", place.Shown());
}

void FailOvertaken(const Location& destination) {
  Fail(ErrorCode::kExists, "another writer has changed {} during this save", destination.Shown());
}

std::optional<Location> MissingOwnFile(const Location& directory,
                                       const std::vector<DataFile>& files) {
  const auto own = std::ranges::find_if(files, [](const DataFile& file) {
    return WriterOfFile(file.path) &&
           BaseName(file.path).substr(kWriterIdDigits).starts_with("-0-");
  });
  if (own == files.end() || directory.store->Stat((directory / own->path).path))
    return std::nullopt;
  return directory / own->path;
}

void WarnOfMisleadingName(const Location& folder, std::string_view what) {
  const std::string_view format = WeightFormatOf(BaseName(folder.path));
  if (format.empty()) return;
  Log(LogLevel::kWarning,
      fmt::format("{} is named like a file of {}, but will be {}. The one such format that "
                  "shardkeep writes is safetensors: export or convert to a name that ends in "
                  ".safetensors.",
                  folder.Shown(), format, what));
}

void TryCleanUp(const Location& where, const std::function<void()>& clean_up) noexcept {
  try {
    const InterruptScope shield(nullptr);
    clean_up();
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, fmt::format("could not clean up at {}; a later save will: {}",
                                        where.Shown(), error.what()));
  }
}

}  // namespace shardkeep
