#include "run/removal.h"

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "commit/lease.h"
#include "open/steps.h"
#include "record/file_names.h"
#include "record/record.h"
#include "run/holds.h"
#include "run/run_notes.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

void SyncIfThere(const Location& folder) {
  try {
    folder.store->SyncDirectory(folder.path);
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
  }
}

// Every file of a step, without going through a symbolic link to a folder: those are removed.
void ListForRemoval(const Location& step, const std::string& below, std::vector<FileInfo>& files) {
  Store& store = *step.store;
  for (FileInfo& entry : store.List((step / below).path, "")) {
    entry.name = JoinPath(below, entry.name);
    if (!entry.is_directory) {
      files.push_back(std::move(entry));
      continue;
    }
    store.Remove((step / entry.name).path);
    ListForRemoval(step, entry.name, files);
  }
}

// Steps 3 to 5 of DeleteFileByFile.
void FinishDeletion(const Location& step, const Sweep& sweep) {
  Store& store = *step.store;
  std::vector<FileInfo> listing;
  if (store.abilities().keeps_directories) {
    ListForRemoval(step, "", listing);
  } else {
    listing = store.Walk(step.path);
  }
  // A save that has files in the listing has, by now, a claim or the record, or has given up.
  std::set<std::string, std::less<>> at_work;
  for (const FileInfo& claim : store.List(step.path, kClaimPrefix)) {
    if (const auto writer = WriterOfFile(claim.name)) at_work.emplace(*writer);
  }
  if (!store.Stat((step / kTombstoneName).path)) return;
  if (!store.Stat((step / kRecordName).path)) {
    std::vector<std::string> files;
    for (const FileInfo& file : listing) {
      const std::optional<std::string_view> writer = WriterOfFile(file.name);
      if (file.name.empty() || file.name == kTombstoneName || (writer && at_work.contains(*writer)))
        continue;
      files.push_back(file.name);
    }
    RemoveFiles(step, files);
    if (!at_work.empty()) RemoveDeadSaves(step, listing, sweep);
    SyncIfThere(step);
  }
  store.Remove((step / kTombstoneName).path);
  store.RemoveEmptyDirectories(step.path);
}

// Deletes a step where its folder cannot be renamed away.
//   1. Write a tombstone. Without it, a half-deleted step would look like a step of an old Orbax,
//      which wrote no commit marker. It also tells a later clean-up to finish the deletion.
//   2. Remove what commits the step: the marker, the record's copy, and the record.
//   3. List the rest. Another job may be saving this step anew, or may have done so by now.
//   4. Unless it has committed, remove what was listed, except the files of that save.
//   5. Remove the tombstone, and the folders that are empty.
void DeleteFileByFile(const Location& step, const Sweep& sweep) {
  Store& store = *step.store;
  if (store.abilities().keeps_directories) {
    // If the step is a symbolic link, that is all that goes.
    store.Remove(step.path);
    if (!store.Stat(step.path)) return store.SyncDirectory(step.Parent().path);
  }
  try {
    store.Put((step / kTombstoneName).path, "This step is being deleted.\n", PutMode::kUnseen);
  } catch (const Error& error) {
    // Another job has deleted it.
    if (error.error_number() == ENOENT) return;
    throw;
  }
  SyncIfThere(step);
  for (const std::string_view name : {orbax::kCommitFileName, kRecordCopyName, kRecordName}) {
    store.Remove((step / name).path);
  }
  SyncIfThere(step);
  FinishDeletion(step, sweep);
}

// What an unfinished step under its final name is made of.
enum class Remains : uint8_t { kOfDeletion, kOfOurSaves, kOfAnotherWriter };

Remains Examine(const Location& step, const std::vector<FileInfo>& files) {
  if (step.store->Stat((step / kTombstoneName).path)) return Remains::kOfDeletion;
  // A record there is cut short, or has come since the step was found unfinished.
  const bool are_ours = std::ranges::all_of(files, [](const FileInfo& file) {
    return file.name == kRecordName || (WriterOfFile(file.name) && !IsPartMarker(file.name));
  });
  return are_ours ? Remains::kOfOurSaves : Remains::kOfAnotherWriter;
}

// Returns whether anything of the step was, or would be, removed.
bool RemoveUnfinished(const Location& step, const Sweep& sweep) {
  const std::vector<FileInfo> files = step.store->Walk(step.path);
  const Remains remains = Examine(step, files);
  if (remains == Remains::kOfDeletion) {
    if (!sweep.dry_run) FinishDeletion(step, sweep);
    return true;
  }
  if (remains != Remains::kOfOurSaves || !RemoveDeadSaves(step, files, sweep)) return false;
  // Only if it is empty, since a new save of this step may be starting in the same folder.
  if (!sweep.dry_run && step.store->abilities().keeps_directories) step.store->Remove(step.path);
  return true;
}

// A save in place can die, and another commit its step before it counts as dead. Returns the name
// of a claim, if such a save's files were, or would be, removed.
std::optional<std::string> RemoveFromCommitted(const Location& step, const Sweep& sweep) {
  const std::vector<FileInfo> claims = step.store->List(step.path, kClaimPrefix);
  if (claims.empty()) return std::nullopt;
  const DestinationState found =
      ExamineDestination(step, /*overwrite=*/true, /*among_others=*/true, "");
  if (!RemoveDeadSaves(step, found.unfinished, sweep)) return std::nullopt;
  return claims.front().name;
}

// Whether a save of ours has committed in `step`, or may be about to.
bool IsInUse(const Location& step) {
  Store& store = *step.store;
  const std::vector<FileInfo> claims = store.List(step.path, kClaimPrefix);
  return std::ranges::any_of(claims,
                             [&](const FileInfo& claim) {
                               return !IsAbandoned(WriterOfFile(claim.name).value_or(""),
                                                   claim.modified_ns, store.clock());
                             }) ||
         !IdOfRecord(step / kRecordName).empty();
}

}  // namespace

void DeleteStep(const Location& step, const Sweep& sweep) {
  Store& store = *step.store;
  const std::optional<FileInfo> info = store.Stat(step.path);
  if (!info) return;
  if (info->is_directory) {
    if (!RemoveFolderAtOnce(step)) DeleteFileByFile(step, sweep);
    return;
  }
  store.Remove(step.path);
  store.SyncDirectory(step.Parent().path);
}

void MoveStep(const Location& step, const Location& to) {
  if (TryToRenameFolder(step, to)) return;
  Store& store = *step.store;
  std::vector<FileInfo> files = store.Walk(step.path);
  if (files.empty()) files.emplace_back();  // The step is itself a file.
  std::set<std::string> folders;
  for (const FileInfo& file : files) {
    for (Location at = (to / file.name).Parent(); at.path.size() >= to.path.size();
         at = at.Parent()) {
      if (folders.insert(at.path).second) MakeDirectories(at);
    }
  }
  ParallelFor(files.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    store.Copy((step / files[i].name).path, (to / files[i].name).path);
  });
  for (const std::string& folder : folders) store.SyncDirectory(folder);
  SyncAncestors(to);
  DeleteStep(step);
}

Location SetAside(const Location& step, std::string_view label) {
  Location aside =
      step.Parent() / fmt::format("{}.{}.{}", label, BaseName(step.path), RandomHex(8));
  MoveStep(step, aside);
  return aside;
}

std::vector<std::string> RemoveLeftovers(const Location& run, const Sweep& sweep) {
  std::vector<std::string> removed = RemoveDeadStaging(run, "", sweep);
  std::set<std::string> prefixes = {""};
  for (const Step& step : ListSteps(run)) {
    prefixes.insert(step.prefix);
    if (IsTemporaryName(step.name) || step.is_file) continue;
    const Location folder = run / step.name;
    TryCleanUp(folder, [&] {
      // A step that has only a claim counts as empty.
      if (step.state == StepState::kUnfinished || step.state == StepState::kEmpty) {
        if (RemoveUnfinished(folder, sweep)) removed.push_back(step.name);
      } else if (sweep.looks_in_every_step) {
        const std::optional<std::string> claim = RemoveFromCommitted(folder, sweep);
        if (claim) removed.push_back(JoinPath(step.name, *claim));
      }
    });
  }
  if (sweep.dry_run) return removed;
  RemoveDeadDrafts(run, std::string(kTrialName));
  RemoveDeadDrafts(run / kRunMetadataFolder);
  DeletionNotice::RemoveExpired(run);
  for (const std::string& prefix : prefixes) RemoveDeadDrafts(NotesFolder(run, prefix));
  return removed;
}

void ClearTheWay(const Location& step) {
  if (const std::optional<std::string> target = step.store->BrokenLinkAt(step.path)) {
    Log(LogLevel::kWarning, fmt::format("replacing {}, a link to {}, which is not there",
                                        step.Shown(), Printable(*target)));
    step.store->Remove(step.path);
  }
  if (!step.store->Stat(step.path)) return;
  const std::vector<Step> steps = ListSteps(step.Parent());
  const auto listed = std::ranges::find(steps, BaseName(step.path), &Step::name);
  if (listed != steps.end() && listed->state == StepState::kCommitted) return;
  // What was found may be out of date by now, so nothing here removes a committed step's files.
  const std::vector<FileInfo> files = step.store->Walk(step.path);
  if (files.empty()) return step.store->RemoveEmptyDirectories(step.path);
  if (Examine(step, files) != Remains::kOfAnotherWriter) {
    // A power cut can bring back a failed save's folders without their files.
    if (RemoveUnfinished(step, {})) step.store->RemoveEmptyDirectories(step.path);
    return;
  }
  if (listed == steps.end()) return;
  // They may be files with fixed names from a save of ours. Taking its lease waits for that save,
  // or ends it.
  if (!step.store->List(LeaseLocation(step).path, "").empty()) {
    const WriterId id;
    TakeLeaseOnFixedNames(step, id.text());
  }
  if (!IsInUse(step) && step.store->Stat((step / files.back().name).path)) {
    Log(LogLevel::kWarning, fmt::format("{} was never committed, and has been moved to {}",
                                        step.Shown(), SetAside(step, kUnfinishedLabel).Shown()));
  }
}

}  // namespace shardkeep
