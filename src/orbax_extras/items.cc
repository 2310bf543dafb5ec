#include "orbax_extras/items.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/pending.h"
#include "formats/orbax/index/index_files.h"
#include "formats/orbax/side_files.h"
#include "load/load.h"
#include "open/attempt.h"
#include "open/folder.h"
#include "open/live_writers.h"
#include "open/locate.h"
#include "open/version.h"
#include "record/file_names.h"
#include "record/problems.h"
#include "record/record_reader.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

// Early releases of Orbax did not say which handler wrote an item.
std::string GuessHandler(const Folder& item) {
  Leaf leaf{.kind = LeafKind::kString};
  if (!item.HasRecord() && !item.HoldsTree()) {
    if (!item.HasFile(orbax::kJsonItemName) && !item.HasFile(orbax::kMetricsName)) return "";
    leaf.kind = LeafKind::kJson;
  }
  return OrbaxHandler({&leaf, 1});
}

// Whether a checkpointer has since saved into the item's folder, which the step's record cannot
// know.
bool IsSavedOnItsOwn(const Location& top, const std::string& item) {
  const Location marker = top / item / std::string(orbax::kStepMetadataName);
  return !item.empty() && top.store->Stat(marker.path).has_value();
}

bool DiffersFrom(const Location& file, const std::string& saved) {
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info || info->is_directory) return false;
  return info->size != saved.size() || ReadIndexFile(file).value_or(saved) != saved;
}

// People edit such files, and Orbax would give them the edit. It cannot be told from damage, but it
// can from the file of another save.
void WarnIfChanged(const Location& file, const std::string& saved, const StoredVersion& version) {
  if (!DiffersFrom(file, saved) || IsHalfwayCommitted(version.location) ||
      !DiffersFrom(file, saved) || !IsCurrent(version)) {
    return;
  }
  Log(LogLevel::kWarning,
      fmt::format("{} has changed since it was saved, and the saved value is used. To change a "
                  "JSON item, save a new step.",
                  file.Shown()));
}

void CheckIntact(const Location& top, const std::vector<FileDigest>& files) {
  ParallelFor(files.size(), top.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    if (IsIntact(top, files[i])) return;
    Fail(ErrorCode::kCorrupt,
         "cannot load {0} from {1}: the file is missing, or does not match its checksum.\n"
         "Run `shardkeep verify {1}` to see what is still intact.",
         Printable(files[i].path), top.Shown());
  });
}

}  // namespace

// What one attempt has read.
struct Items::Reads {
  struct Direct {
    Location top;
    std::map<std::string, std::vector<FileDigest>> custom_files;  // By item.
  };

  // An overwrite in place replaces custom files before the record, so the version does not show it.
  void CheckCustomFilesAgain() const {
    for (const auto& [path, each] : direct) {
      if (each.custom_files.empty() || !HasSaveUnderWay(each.top)) continue;
      for (const auto& [item, files] : each.custom_files) CheckIntact(each.top, files);
    }
  }

  std::shared_ptr<ReadAttempt> attempt;
  std::map<std::string, Direct> direct;  // By the path of each folder that has a record.
};

void ReadItems(const Location& top, const std::function<void(Items)>& read) {
  ReadConsistently([&](ReadAttempt& attempt) {
    const auto reads = std::make_shared<Items::Reads>();
    reads->attempt = attempt.shared_from_this();
    try {
      read(Items(top, reads));
    } catch (const Error& error) {
      if (MayBeFromWriter(error)) reads->CheckCustomFilesAgain();
      throw;
    }
    reads->CheckCustomFilesAgain();
  });
}

Items::Items(Location top, std::shared_ptr<Reads> reads)
    : top_(std::move(top)), reads_(std::move(reads)) {
  WaitForSavesAt(top_);
  const std::optional<FileInfo> info = top_.store->Stat(top_.path);
  if (!info) {
    Fail(ErrorCode::kNotFound, "there is no checkpoint at {}: nothing has that name", top_.Shown());
  }
  if (!info->is_directory) return;
  try {
    std::vector<Problem> reported_when_a_tree_is_opened;
    record_ = ReadRecord(top_, reported_when_a_tree_is_opened);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
  }
  ReadAttempt& attempt = *reads_->attempt;
  if (record_) {
    attempt.Watch(RecordedVersion(top_, *record_));
    ListRecorded();
    return;
  }
  const StoredVersion version = WatchPlace({top_, PlaceKind::kStep}, top_, attempt);
  if (!version.id.empty()) attempt.StartAgain(top_);
  attempt.Require(version);
  ListFolders();
}

void Items::ExpectDirectRead(const std::string& item) const {
  if (!record_) return;
  const auto [direct, is_first] = reads_->direct.try_emplace(top_.path, Reads::Direct{top_});
  if (is_first) {
    // Until a commit in place has ended, some of the files are those of the save before.
    if (AwaitSettledVersion(top_).id != record_->id) reads_->attempt->StartAgain(top_);
    reads_->attempt->Require(RecordedVersion(top_, *record_));
  }
  if (std::vector<FileDigest> files = CustomFilesOf(item); !files.empty()) {
    direct->second.custom_files[item] = std::move(files);
  }
}

Items Items::Below(const std::string& item) const {
  ExpectDirectRead(item);
  return {top_ / item, reads_};
}

void Items::ListRecorded() {
  const Record& record = record_.value();  // NOLINT(bugprone-unchecked-optional-access)
  started_ns = record.started_ns;
  committed_ns = record.committed_ns;
  metadata = record.metadata;
  metrics = record.metrics;
  handlers = HandlersOf(record);
  if (record.has_items || !StyleOf(record, "").custom) return;
  // A custom handler may have saved items of its own, through a composite one.
  ExpectDirectRead("");
  const Folder folder(top_);
  for (const FileInfo& entry : folder.entries()) {
    if (entry.is_directory) handlers[entry.name] = GuessHandler(Folder(top_ / entry.name));
  }
}

void Items::ListFolders() {
  orbax::StepMetadata step;
  const Folder folder(top_);
  // Damage to it costs no values, and opening a tree reports it.
  if (folder.HasFile(orbax::kStepMetadataName)) {
    ParseJsonFile(top_, orbax::kStepMetadataName,
                  [&](auto json) { ParseStepMetadata(json, step); });
  }
  started_ns = step.started_ns;
  committed_ns = step.committed_ns;
  metadata = std::move(step.custom);
  metrics = std::move(step.metrics);
  handlers = std::move(step.handlers);
  if (handlers.contains("")) return;
  if (handlers.empty() && folder.HoldsTree()) {
    handlers[""] = GuessHandler(folder);
    return;
  }
  for (const auto& [item, handler] : handlers) {
    if (!folder.HasFolder(item)) absent.insert(item);
  }
  for (const FileInfo& entry : folder.entries()) {
    if (!entry.is_directory || !handlers[entry.name].empty()) continue;
    handlers[entry.name] = GuessHandler(Folder(top_ / entry.name));
  }
  const std::string name(orbax::kMetricsName);
  if (folder.HasFolder(name) && Folder(top_ / name).HasFile(name)) metrics = ReadJson(name, name);
}

Checkpoint Items::OpenTree(const std::string& item) const {
  const auto is_other = [&](const Leaf& leaf) { return leaf.path[0].text() != item; };
  ReadAttempt& attempt = *reads_->attempt;
  // If it can, through the step's record, which is there from the commit on. The item's follows it.
  const bool is_in_step = record_ && record_->has_items &&
                          !std::ranges::all_of(record_->leaves, is_other) &&
                          !IsSavedOnItsOwn(top_, item);
  const bool is_top = is_in_step || item.empty();
  if (!is_top) ExpectDirectRead(item);
  Checkpoint step = OpenForLoad(is_top ? top_ : top_ / item, {.skip_long_listing = true});
  if (record_ && is_top && step.version.id != record_->id) attempt.StartAgain(top_);
  // Otherwise it is the version that is being watched already.
  if (!record_ || !is_top || step.id.empty()) attempt.Use(step);
  if (!is_in_step) return step;
  if (step.has_items) {
    std::erase_if(step.leaves, is_other);
    for (Leaf& leaf : step.leaves) leaf.path.erase(leaf.path.begin());
    step.has_items = false;
  }
  return step;
}

std::string Items::ReadJson(const std::string& item, const std::string& file) const {
  if (record_) {
    if (IsSavedOnItsOwn(top_, item)) return Below(item).ReadJson("", file);
    if (item == orbax::kMetricsName && !metrics.empty()) return metrics;
    for (const Leaf& leaf : record_->leaves) {
      if (leaf.kind != LeafKind::kJson || ItemOf(*record_, leaf) != item) continue;
      WarnIfChanged(top_ / item / file, leaf.text, RecordedVersion(top_, *record_));
      return leaf.text;
    }
  }
  ExpectDirectRead(item);
  return top_.store->Get((top_ / item / file).path, kMaxJsonFileBytes);
}

std::vector<FileDigest> Items::CustomFilesOf(const std::string& item) const {
  if (!record_) return {};
  std::vector<FileDigest> files = CustomFiles(*record_);
  std::erase_if(files, [&](const FileDigest& file) {
    return !item.empty() && !file.path.starts_with(item + "/");
  });
  return files;
}

void Items::CheckFiles(const std::string& item) const {
  const std::vector<FileDigest> files = CustomFilesOf(item);
  if (files.empty()) return;
  ExpectDirectRead(item);
  CheckIntact(top_, files);
}

}  // namespace shardkeep
