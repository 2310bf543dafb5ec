#include "commit/leftovers.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "commit/commit.h"
#include "open/unfinished.h"
#include "record/file_names.h"
#include "record/record_reader.h"

namespace shardkeep {
namespace {

// A save that is writing changes some file every few seconds, and a job takes longer than this to
// be started again on another host.
constexpr int64_t kShortSilenceSeconds = 60;

int64_t LastChange(const Location& folder, const FileInfo& info) {
  int64_t modified_ns = info.modified_ns;
  for (const FileInfo& file : folder.store->Walk(folder.path)) {
    modified_ns = std::max(modified_ns, file.modified_ns);
  }
  return modified_ns;
}

bool IsDeadStaging(const Location& folder, const FileInfo& info, const std::string& id,
                   const Sweep& sweep) {
  if (IsWriterAlive(id) == true && !sweep.takes_all_for_dead) return false;
  return sweep.IsDead(id, LastChange(folder, info), folder.store->clock());
}

// A lease's folder goes with its last holder. That holder's staging folder has gone by now.
void RemoveDeadHolders(const Location& lease) {
  for (const FileInfo& holder : lease.store->List(lease.path, "")) {
    if (!IsAbandoned(holder.name, holder.modified_ns, lease.store->clock())) continue;
    RemoveFiles(lease.Parent(), {JoinPath(BaseName(lease.path), holder.name)});
  }
}

// The saves whose files the checkpoint in `folder` may need:
//   - those of its record, and of the copy that a reader falls back on;
//   - those that its custom handlers made, and any that has since replaced one of its items;
//   - any that has committed a part.
std::set<std::string, std::less<>> WritersInUse(const Location& folder,
                                                const std::vector<FileInfo>& listing) {
  std::set<std::string, std::less<>> writers = {IdOfRecord(folder / kRecordName),
                                                IdOfRecord(folder / kRecordCopyName)};
  if (const std::optional<Record> record = RecordIfReadable(folder)) {
    writers.insert(record->id);
    for (const FileDigest& file : record->attached) {
      writers.emplace(WriterOfFile(file.path).value_or(""));
    }
  }
  std::set<std::string_view> items;
  for (const FileInfo& file : listing) {
    const std::optional<std::string_view> writer = WriterOfFile(file.name);
    if (!writer) continue;
    if (IsPartMarker(file.name)) writers.emplace(*writer);
    const std::string_view item = ParentPath(ParentPath(file.name));
    if (!item.empty() && items.insert(item).second) {
      writers.insert(IdOfRecord(folder / item / kRecordName));
    }
  }
  return writers;
}

}  // namespace

bool Sweep::IsDead(std::string_view id, int64_t modified_ns, const Clock& clock) const {
  if (takes_all_for_dead) return true;
  if (!is_in_the_way) return IsAbandoned(id, modified_ns, clock);
  return LeadingWriterId(id) && IsAbandoned(id, modified_ns, clock, kShortSilenceSeconds);
}

std::vector<std::string> RemoveDeadStaging(const Location& parent, const std::string& prefix,
                                           const Sweep& sweep) {
  std::vector<std::string> removed;
  for (const FileInfo& entry : parent.store->List(parent.path, prefix)) {
    const size_t mark = entry.name.rfind(kTemporaryMark);
    if (mark == std::string::npos || !entry.is_directory) continue;
    const Location folder = parent / entry.name;
    const std::string id =
        entry.name.substr(std::min(mark + kTemporaryMark.size() + 1, entry.name.size()));
    TryCleanUp(folder, [&] {
      if (id == kLeaseId) {
        if (!sweep.dry_run) RemoveDeadHolders(folder);
      } else if (IsDeadStaging(folder, entry, id, sweep)) {
        if (!sweep.dry_run) RemoveStaging(folder);
        removed.push_back(entry.name);
      }
    });
  }
  return removed;
}

// A save in place commits by moving its draft of the record, and checks for its claim after it has
// written that draft. So:
//   1. Remove the claims of the dead writers, and then their drafts. None can commit any more.
//   2. Only now read who has committed, and spare those writers.
//   3. Sync the folder, so that no power cut brings back an older record, and remove the rest.
bool RemoveDeadSaves(const Location& folder, const std::vector<FileInfo>& listing,
                     const Sweep& sweep) {
  Store& store = *folder.store;
  std::map<std::string, int64_t, std::less<>> dead;  // With the time of each one's last change.
  for (const FileInfo& file : listing) {
    if (const auto writer = WriterOfFile(file.name)) {
      int64_t& modified_ns = dead[std::string(*writer)];
      modified_ns = std::max(modified_ns, file.modified_ns);
    }
  }
  if (dead.empty()) return false;
  // A record that was cut short keeps every later save from committing.
  const bool is_cut_short =
      std::ranges::count(listing, kRecordName, &FileInfo::name) > 0 && HoldsUnfinishedSave(folder);
  Sweep judge = sweep;
  judge.is_in_the_way |= is_cut_short;
  const bool all_are_dead = std::erase_if(dead, [&](const auto& writer) {
                              return !judge.IsDead(writer.first, writer.second, store.clock());
                            }) == 0;
  if (dead.empty() || sweep.dry_run) return !dead.empty();

  const auto remove_draft = [&](const std::string& writer) {
    if (!store.abilities().keeps_directories) return;
    store.Remove(DraftPath((folder / kRecordName).path, writer));
  };
  // Without its claim, such a record would look like a damaged checkpoint, so it goes first. Before
  // it go the drafts that could still take its place.
  if (is_cut_short) {
    if (!all_are_dead) return false;
    for (const auto& [writer, modified_ns] : dead) remove_draft(writer);
    if (!HoldsUnfinishedSave(folder)) return false;
    store.Remove((folder / kRecordName).path);
    store.SyncDirectory(folder.path);
  }
  for (const auto& [writer, modified_ns] : dead) {
    store.Remove((folder / ClaimPath(writer)).path);
    remove_draft(writer);
  }
  const std::set<std::string, std::less<>> committed = WritersInUse(folder, listing);
  std::vector<std::string> files;
  for (const FileInfo& file : listing) {
    const std::optional<std::string_view> writer = WriterOfFile(file.name);
    if (writer && dead.contains(*writer) && !committed.contains(*writer))
      files.push_back(file.name);
  }
  if (files.empty()) return false;
  store.SyncDirectory(folder.path);
  RemoveFiles(folder, files);
  return true;
}

void RemoveDeadDrafts(const Location& folder, const std::string& prefix) {
  Store& store = *folder.store;
  if (!store.abilities().keeps_directories) return;
  for (const FileInfo& entry : store.List(folder.path, prefix)) {
    const std::optional<std::string_view> writer = WriterOfDraft(entry.name);
    if (writer && IsAbandoned(*writer, entry.modified_ns, store.clock())) {
      store.RemoveAll((folder / entry.name).path);
    }
  }
}

void RemoveLeftoversAt(const Location& destination, const DestinationState& found, uint64_t bytes) {
  Store& store = *destination.store;
  const Location parent = destination.Parent();
  const auto sweep_up = [&](const std::string& prefix, const Sweep& sweep) {
    // A bucket's credentials may be good for the destination only.
    if (store.abilities().keeps_directories) RemoveDeadStaging(parent, prefix, sweep);
    RemoveDeadSaves(destination, found.unfinished, sweep);
  };
  TryCleanUp(destination, [&] {
    sweep_up(StagingPrefix(destination), {});
    for (const Location& each : {parent, destination})
      RemoveDeadDrafts(each, std::string(kTrialName));
    const std::string& folder =
        found.kind == DestinationState::Kind::kAbsent ? parent.path : destination.path;
    if (store.FreeBytes(folder).value_or(bytes) < bytes) sweep_up("", {.is_in_the_way = true});
  });
}

}  // namespace shardkeep
