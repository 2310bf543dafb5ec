#include "commit/model_commit.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "formats/safetensors/format.h"
#include "record/file_names.h"
#include "record/problems.h"

namespace shardkeep {
namespace {

std::string_view StemOf(const Location& file) {
  const std::string_view name = BaseName(file.path);
  return name.substr(0, name.size() - safetensors::kSuffix.size());
}

std::vector<std::string> ShardNames(std::string_view stem, size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) names.push_back(safetensors::ShardName(stem, i, count));
  return names;
}

}  // namespace

ModelCommit::ModelCommit(Location file, size_t shards, bool overwrite)
    : file_(std::move(file)),
      folder_(file_.Parent()),
      index_name_(fmt::format("{}{}", BaseName(file_.path), safetensors::kIndexSuffix)),
      is_sharded_(shards > 0),
      is_staged_(file_.store->abilities().keeps_directories),
      overwrite_(overwrite),
      lease_(LeaseLocation(file_), id_.text(),
             [this](const std::string& id) {
               if (is_staged_) RemoveStaging(StagingLocation(file_, id));
             }),
      names_(is_sharded_ ? ShardNames(StemOf(file_), shards)
                         : std::vector{std::string(BaseName(file_.path))}) {
  CheckStillFree();
  TryCleanUp(folder_, [&] {
    RemoveDeadStaging(folder_, StagingPrefix(file_));
    RemoveDeadDrafts(folder_, index_name_);
    RemoveDeadDrafts(folder_, std::string(kTrialName));
  });
}

void ModelCommit::Begin() {
  MakeDirectories(staging());
  // Each shows itself before it looks, so at most one of several finds that it is alone.
  ShowLife();
  if (!is_sharded_) return;
  const bool has_rival = !is_staged_ && HasRival();
  const auto is_taken = [&](const std::string& name) { return IsTaken(name); };
  const bool are_taken = !has_rival && std::ranges::count_if(names_, is_taken) > 0;
  if (is_staged_) return;
  // With no way to move an object, another model stays whole only if its shards are not touched.
  if (has_rival || (are_taken && IsTaken(index_name_))) {
    names_ = ShardNames(fmt::format("{}-{}", StemOf(file_), RandomHex(8)), names_.size());
  }
  undone_on_failure_ = names_;
}

ModelCommit::~ModelCommit() {
  TryCleanUp(file_, [&] {
    // An old index may name shards that were missing.
    if (!undone_on_failure_.empty()) RemoveShards(undone_on_failure_, IndexedShards());
    file_.store->RemoveAll(staging().path);
  });
}

Location ModelCommit::staging() const { return StagingLocation(file_, id_.text()); }

// On a disk the drafts do that.
void ModelCommit::ShowLife() const {
  if (!is_staged_) file_.store->Put((staging() / "writing").path, "\n", PutMode::kUnseen);
}

bool ModelCommit::HasRival() const {
  return std::ranges::any_of(file_.store->List(folder_.path, StagingPrefix(file_)),
                             [&](const FileInfo& entry) {
                               return entry.is_directory && !entry.name.ends_with(id_.text()) &&
                                      !entry.name.ends_with(kLeaseId);
                             });
}

void ModelCommit::TakeLease() {
  lease_.Take();
  CheckStillFree();
  if (overwrite_) old_shards_ = IndexedShards();
}

void ModelCommit::Finish(FileWriter& draft) {
  // In a bucket, finishing a single file is what publishes it.
  is_staged_ || is_sharded_ ? CheckStillFree() : TakeLease();
  draft.Finish();
  if (is_sharded_) ShowLife();
}

// Only with `overwrite_` does it return true.
bool ModelCommit::IsTaken(const std::string& name) const {
  const Location location = folder_ / name;
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  if (info && info->is_directory) {
    Fail(ErrorCode::kExists, "{} is a folder. Write somewhere else.", location.Shown());
  }
  if (info && !overwrite_) {
    Fail(ErrorCode::kExists, "{} already exists. Write somewhere else, or pass overwrite=True.",
         location.Shown());
  }
  return info.has_value();
}

void ModelCommit::CheckStillFree() const {
  IsTaken(std::string(BaseName(file_.path)));
  IsTaken(index_name_);
}

// An index may name any file, and only those that are named as its own shards are ours to remove.
std::vector<std::string> ModelCommit::IndexedShards() const {
  std::set<std::string> shards;
  ParseJsonFile(folder_, index_name_, [&](std::string_view json) {
    for (const auto& [tensor, name] : safetensors::ParseIndex(json)) {
      if (name.starts_with(fmt::format("{}-", StemOf(file_))) && ParentPath(name).empty() &&
          safetensors::IsShardName(name)) {
        shards.insert(name);
      }
    }
  });
  return {shards.begin(), shards.end()};
}

// Removes a file of the model, unless this writer has been stopped.
void ModelCommit::Discard(const std::string& name) const {
  Store& store = *file_.store;
  const std::string path = (folder_ / name).path;
  if (store.RenamesIn(folder_.path) == Renames::kNothing) return store.Remove(path);
  try {
    store.MoveFile(path, (staging() / "discarded").path, PutMode::kReplace);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
  }
}

void ModelCommit::RemoveShards(const std::vector<std::string>& names,
                               const std::vector<std::string>& spared) const {
  ParallelFor(names.size(), file_.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    if (std::ranges::count(spared, names[i]) == 0) Discard(names[i]);
  });
}

Location ModelCommit::Draft(size_t number) const {
  return (is_staged_ ? staging() : folder_) / names_[number];
}

void ModelCommit::MoveDraft(const std::string& name) const {
  try {
    file_.store->MoveFile((staging() / name).path, (folder_ / name).path, PutMode::kReplace);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    FailRemoved(staging());
  }
}

void ModelCommit::MoveDrafts() {
  // The old index must never lead to a mix of old and new shards.
  if (std::ranges::find_first_of(names_, old_shards_) != names_.end()) {
    Discard(index_name_);
    file_.store->SyncDirectory(folder_.path);
  }
  for (const std::string& name : names_) {
    MoveDraft(name);
    if (is_sharded_ && !overwrite_) undone_on_failure_.push_back(name);
  }
  SyncAncestors(file_);
}

std::vector<std::string> ModelCommit::Publish(const std::string& index) {
  Store& store = *file_.store;
  if (is_staged_ && is_sharded_) store.Put((staging() / index_name_).path, index, PutMode::kUnseen);
  if (is_staged_ || is_sharded_) {
    TakeLease();
    CheckInterrupt();
  }
  const InterruptScope shield(nullptr);
  if (is_staged_) MoveDrafts();
  // A write that fails may still have taken effect, and then the shards are needed.
  undone_on_failure_.clear();
  if (is_sharded_) {
    const PutMode mode = overwrite_ ? PutMode::kReplace : PutMode::kExclusive;
    is_staged_ ? MoveDraft(index_name_) : store.Put((folder_ / index_name_).path, index, mode);
    store.SyncDirectory(folder_.path);
  }
  if (overwrite_) {
    // The next holder may have published under the other name.
    if (!lease_.IsHeld()) FailOvertaken(file_);
    Discard(is_sharded_ ? std::string(BaseName(file_.path)) : index_name_);
    store.SyncDirectory(folder_.path);
    TryCleanUp(folder_, [&] { RemoveShards(old_shards_, names_); });
  }
  std::vector<std::string> files = names_;
  if (is_sharded_) files.push_back(index_name_);
  return files;
}

}  // namespace shardkeep
