#include "run/removal.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "open/steps.h"
#include "record/file_names.h"
#include "record/record.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// Deletes a step where its folder cannot be renamed away, so that its files go one by one.
//   1. Write a tombstone. Without it, a half-deleted step would look like a step of an old Orbax,
//      which wrote no commit marker. It also tells a later clean-up to finish the deletion.
//   2. Remove what commits the step: the marker, the record's copy, and the record.
//   3. Remove everything else but the tombstone, in parallel.
//   4. Remove the tombstone.
void DeleteFromBucket(const Location& step) {
  Store& store = *step.store;
  store.Put((step / kTombstoneName).path, "This step is being deleted.\n", PutMode::kUnseen);
  for (const std::string_view name : {orbax::kCommitFileName, kRecordCopyName, kRecordName}) {
    store.Remove((step / name).path);
  }
  // RemoveAll also takes the objects that stand for folders, which no walk shows.
  const std::vector<FileInfo> entries = store.List(step.path, "");
  ParallelFor(entries.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    const std::string path = (step / entries[i].name).path;
    if (entries[i].is_directory) return store.RemoveAll(path);
    if (entries[i].name != kTombstoneName) store.Remove(path);
  });
  store.RemoveAll(step.path);
}

// What an unfinished step under its final name is made of.
enum class Remains : uint8_t { kOfDeletion, kOfDeadSaves, kOfLiveSave, kOfAnotherWriter };

Remains Examine(const Location& step, const std::vector<FileInfo>& files) {
  if (step.store->Stat((step / kTombstoneName).path)) return Remains::kOfDeletion;
  int64_t modified_ns = 0;
  for (const FileInfo& file : files) {
    if (!WriterOfFile(file.name) || IsPartMarker(file.name)) return Remains::kOfAnotherWriter;
    modified_ns = std::max(modified_ns, file.modified_ns);
  }
  const bool dead = std::ranges::all_of(files, [&](const FileInfo& file) {
    return IsAbandoned(*WriterOfFile(file.name), modified_ns, step.store->clock());
  });
  return dead ? Remains::kOfDeadSaves : Remains::kOfLiveSave;
}

// Returns whether the step was, or would be, removed.
bool RemoveUnfinished(const Location& step, bool dry_run) {
  const std::vector<FileInfo> files = step.store->Walk(step.path);
  const Remains remains = Examine(step, files);
  if (remains == Remains::kOfDeletion) {
    if (!dry_run) DeleteStep(step);
    return true;
  }
  // A writer that is dead now may have committed since the listing.
  if (remains != Remains::kOfDeadSaves || files.empty() ||
      step.store->Stat((step / kRecordName).path)) {
    return false;
  }
  if (dry_run) return true;
  // File by file, since a new save of this step may be starting in the same folder.
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const FileInfo& file : files) paths.push_back(JoinPath(BaseName(step.path), file.name));
  RemoveFiles(step.Parent(), paths);
  return true;
}

}  // namespace

void DeleteStep(const Location& step) {
  Store& store = *step.store;
  const std::optional<FileInfo> info = store.Stat(step.path);
  if (!info) return;
  if (info->is_directory) {
    return store.abilities().renames ? RemoveFolder(step) : DeleteFromBucket(step);
  }
  store.Remove(step.path);
  store.SyncDirectory(step.Parent().path);
}

Location SetAside(const Location& step, std::string_view label) {
  Store& store = *step.store;
  Location aside =
      step.Parent() / fmt::format("{}.{}.{}", label, BaseName(step.path), RandomHex(8));
  if (store.abilities().renames) {
    store.Rename(step.path, aside.path);
    store.SyncDirectory(step.Parent().path);
    return aside;
  }
  std::vector<FileInfo> files = store.Walk(step.path);
  if (files.empty()) files.emplace_back();  // The step is itself a file.
  ParallelFor(files.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    store.Copy((step / files[i].name).path, (aside / files[i].name).path);
  });
  DeleteStep(step);
  return aside;
}

std::vector<std::string> RemoveLeftovers(const Location& run, bool dry_run) {
  std::vector<std::string> removed = RemoveDeadStaging(run, "", dry_run);
  for (const Step& step : ListSteps(run)) {
    if (step.state != StepState::kUnfinished || IsTemporaryName(step.name)) continue;
    if (RemoveUnfinished(run / step.name, dry_run)) removed.push_back(step.name);
  }
  return removed;
}

void ClearTheWay(const Location& step) {
  if (!step.store->Stat(step.path)) return;
  const std::vector<Step> steps = ListSteps(step.Parent());
  const auto listed = std::ranges::find(steps, BaseName(step.path), &Step::name);
  if (listed != steps.end() && listed->state == StepState::kCommitted) return;
  // With no file in it, it holds nothing to keep; a save can share it with a live writer.
  const std::vector<FileInfo> files = step.store->Walk(step.path);
  if (listed == steps.end() && !files.empty()) return;
  const Remains remains = Examine(step, files);
  if (remains == Remains::kOfDeletion || files.empty()) {
    DeleteStep(step);
  } else if (remains == Remains::kOfDeadSaves) {
    RemoveUnfinished(step, false);
  } else if (remains == Remains::kOfAnotherWriter) {
    Log(LogLevel::kWarning, fmt::format("{} was never committed, and has been moved to {}",
                                        step.Shown(), SetAside(step, "unfinished").Shown()));
  }
}

}  // namespace shardkeep
