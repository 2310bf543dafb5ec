#include "commit/commit.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "commit/destination_state.h"
#include "record/file_names.h"
#include "record/record.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// The start of the names of a destination's staging folders. It leaves room for the rest within
// the 255 bytes of a name.
std::string StagingPrefix(const Location& destination) {
  std::string_view name = BaseName(destination.path);
  size_t size = std::min<size_t>(name.size(), 200);
  // Do not cut a UTF-8 character in two.
  while (size > 0 && size < name.size() && (name[size] & 0xc0) == 0x80) --size;
  return fmt::format("{}{}-", name.substr(0, size), kTemporaryMark);
}

// The staged commit. The data files are already in a staging folder beside the destination.
//   1. Write the record and the index files there too, and sync them. No reader looks there.
//   2. Check that nobody has cleared the folder. From here on, interrupts are held off.
//   3. Rename it to the destination, or exchange the two if a checkpoint is being overwritten.
//      This is the commit.
//   4. Sync the folders above, which makes the new name durable.
//   5. After an exchange, remove the old checkpoint, which now has the staging name.
class StagedCommit final : public Commit {
 public:
  StagedCommit(Location destination, const std::string& id, const Options& options)
      : destination_(std::move(destination)),
        staging_(StagingLocation(destination_, id)),
        overwrite_(options.overwrite),
        overwrite_option_(options.overwrite_option) {}

  const Location& directory() const override { return staging_; }

  void Publish(const Contents& contents) override {
    IndexFiles index = MakeIndexFiles(contents);
    index.others.push_back({std::string(kRecordName), std::move(index.record)});
    index.others.push_back(std::move(index.marker));
    PutFiles(staging_, index.others, PutMode::kUnseen);
    CheckInterrupt();

    const InterruptScope shield(nullptr);
    CheckStillThere(staging_, contents.files);
    const bool exchanged = MoveIntoPlace();
    SyncAncestors(destination_);
    if (exchanged) TryCleanUp(staging_, [&] { staging_.store->RemoveAll(staging_.path); });
  }

  void PublishPart(int /*rank*/) override { SK_CHECK(false); }

  void Abandon() override {
    // The staging name may hold the old checkpoint, which a power cut could still bring back.
    if (tried_exchange_) staging_.store->SyncDirectory(staging_.Parent().path);
    staging_.store->RemoveAll(staging_.path);
  }

 private:
  // Returns whether the staging name now holds an old checkpoint.
  bool MoveIntoPlace() {
    Store& store = *destination_.store;
    try {
      store.Rename(staging_.path, destination_.path);
      return false;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kExists) throw;
    }
    // Whatever is there now may have come while the data was being written.
    if (ExamineDestination(destination_, overwrite_, /*among_others=*/false, overwrite_option_)
            .has_other_files ||
        !overwrite_) {
      Fail(ErrorCode::kExists, "another writer has put files into {} during this save",
           destination_.Shown());
    }
    tried_exchange_ = true;
    store.Exchange(staging_.path, destination_.path);
    return true;
  }

  Location destination_;
  Location staging_;
  bool overwrite_;
  std::string overwrite_option_;
  bool tried_exchange_ = false;
};

int64_t LastChange(const Location& folder, const FileInfo& info) {
  int64_t modified_ns = info.modified_ns;
  for (const FileInfo& file : folder.store->Walk(folder.path)) {
    modified_ns = std::max(modified_ns, file.modified_ns);
  }
  return modified_ns;
}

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
  bool staged = !options.in_place && store.abilities().renames;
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
  if (!staged) return InPlaceCommit(destination, id, options.overwrite, std::move(found));
  TryCleanUp(destination,
             [&] { RemoveDeadStaging(destination.Parent(), StagingPrefix(destination)); });
  return std::make_unique<StagedCommit>(destination, id, options);
}

Location StagingLocation(const Location& destination, const std::string& id) {
  return destination.Parent() / (StagingPrefix(destination) + id);
}

std::vector<std::string> RemoveDeadStaging(const Location& parent, const std::string& prefix,
                                           bool dry_run) {
  std::vector<std::string> removed;
  for (const FileInfo& entry : parent.store->List(parent.path, prefix)) {
    const size_t mark = entry.name.rfind(kTemporaryMark);
    if (mark == std::string::npos || !entry.is_directory) continue;
    const Location folder = parent / entry.name;
    const std::string id =
        entry.name.substr(std::min(mark + kTemporaryMark.size() + 1, entry.name.size()));
    if (IsWriterAlive(id) == true ||
        !IsAbandoned(id, LastChange(folder, entry), parent.store->clock()))
      continue;
    removed.push_back(entry.name);
    if (dry_run) continue;
    // It may be a replaced or deleted checkpoint, whose old name a power cut could bring back; and
    // a writer that was only silent must find all of its folder or none.
    parent.store->abilities().renames ? RemoveFolder(folder) : parent.store->RemoveAll(folder.path);
  }
  return removed;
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

void RemoveFolder(const Location& folder) {
  Store& store = *folder.store;
  const WriterId id;
  const Location doomed =
      StagingLocation(folder.Parent() / FinalName(BaseName(folder.path)), id.text());
  try {
    store.Rename(folder.path, doomed.path);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) return;
    throw;
  }
  store.SyncDirectory(folder.Parent().path);
  store.RemoveAll(doomed.path);
}

void CheckStillThere(const Location& directory, const std::vector<DataFile>& files) {
  const auto own = std::ranges::find_if(files, [](const DataFile& file) {
    return WriterOfFile(file.path) &&
           BaseName(file.path).substr(kWriterIdDigits).starts_with("-0-");
  });
  if (own == files.end() || directory.store->Stat((directory / own->path).path)) return;
  Fail(ErrorCode::kStorage, "{} was removed while the save was running",
       (directory / own->path).Shown());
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
