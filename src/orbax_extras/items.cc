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
#include "open/folder.h"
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

// People edit such files, and Orbax would give them the edit. It cannot be told from damage.
void WarnIfChanged(const Location& file, const std::string& saved) {
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info || info->is_directory) return;
  if (info->size == saved.size() && file.store->Get(file.path, saved.size()) == saved) return;
  Log(LogLevel::kWarning,
      fmt::format("{} has changed since it was saved, and the saved value is used. To change a "
                  "JSON item, save a new step.",
                  file.Shown()));
}

}  // namespace

Items::Items(Location top) : top_(std::move(top)) {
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
  record_ ? ListRecorded() : ListFolders();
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
  for (const FileInfo& entry : folder.entries()) {
    if (!entry.is_directory || !handlers[entry.name].empty()) continue;
    handlers[entry.name] = GuessHandler(Folder(top_ / entry.name));
  }
  const std::string name(orbax::kMetricsName);
  if (folder.HasFolder(name) && Folder(top_ / name).HasFile(name)) metrics = ReadJson(name, name);
}

Checkpoint Items::OpenTree(const std::string& item) const {
  const auto is_other = [&](const Leaf& leaf) { return leaf.path[0].text() != item; };
  if (!record_ || !record_->has_items || std::ranges::all_of(record_->leaves, is_other) ||
      IsSavedOnItsOwn(top_, item)) {
    return OpenForLoad(top_ / item, {.skip_long_listing = true});
  }
  // Through the step's record, which is there from the commit on; the item's own follows it.
  Checkpoint step = OpenForLoad(top_, {.skip_long_listing = true});
  if (step.has_items) {
    std::erase_if(step.leaves, is_other);
    for (Leaf& leaf : step.leaves) leaf.path.erase(leaf.path.begin());
    step.has_items = false;
  }
  return step;
}

std::string Items::ReadJson(const std::string& item, const std::string& file) const {
  if (record_) {
    if (IsSavedOnItsOwn(top_, item)) return Items(top_ / item).ReadJson("", file);
    if (item == orbax::kMetricsName && !metrics.empty()) return metrics;
    for (const Leaf& leaf : record_->leaves) {
      if (leaf.kind != LeafKind::kJson || ItemOf(*record_, leaf) != item) continue;
      WarnIfChanged(top_ / item / file, leaf.text);
      return leaf.text;
    }
  }
  return top_.store->Get((top_ / item / file).path, kMaxJsonFileBytes);
}

void Items::CheckFiles(const std::string& item) const {
  if (!record_) return;
  std::vector<FileDigest> files = CustomFiles(*record_);
  std::erase_if(files, [&](const FileDigest& file) {
    return !item.empty() && !file.path.starts_with(item + "/");
  });
  ParallelFor(files.size(), top_.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    if (IsIntact(top_, files[i])) return;
    Fail(ErrorCode::kCorrupt,
         "cannot load {0} from {1}: the file is missing, or does not match its checksum.\n"
         "Run `shardkeep verify {1}` to see what is still intact.",
         Printable(files[i].path), top_.Shown());
  });
}

}  // namespace shardkeep
