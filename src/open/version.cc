#include "open/version.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/thread_pool.h"
#include "formats/safetensors/format.h"
#include "ocdbt/reader.h"
#include "open/folder.h"
#include "record/file_names.h"
#include "record/record_reader.h"

namespace shardkeep {
namespace {

std::string MarkOf(const FileInfo& file) {
  return fmt::format("{} {} {} {}\n", file.name, file.size, file.modified_ns, file.version);
}

// Other files do not count, so a log that grows inside a checkpoint's folder holds up no reader.
bool IsWrittenByEverySave(std::string_view name) {
  for (const std::string_view known :
       {kRecordName, kTombstoneName, orbax::kStepMetadataName, orbax::kCommitFileName,
        orbax::kTreeMetadataName, orbax::kMsgpackName, orbax::kJsonItemName,
        orbax::kV1JsonItemName}) {
    if (name == known) return true;
  }
  return ocdbt::IsManifestName(name) || name.ends_with(safetensors::kSuffix) ||
         safetensors::IsIndexName(name);
}

std::string MarksOfFolder(const Folder& folder, const FileInfo& own) {
  // The listing of a folder that is exchanged and then cleared is empty too, each time anew.
  if (folder.entries().empty()) return MarkOf(own);
  std::string marks;
  for (const FileInfo& entry : folder.entries()) {
    if (IsTemporaryName(entry.name)) continue;
    if (entry.is_directory) marks += entry.name + "/\n";
    if (!entry.is_directory && IsWrittenByEverySave(entry.name)) marks += MarkOf(entry);
  }
  return marks;
}

std::string MarksOfShards(const Location& index, const std::vector<std::string>& shards) {
  std::vector<FileInfo> infos(shards.size());
  ParallelFor(shards.size(), index.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    infos[i] = index.store->Stat((index.Parent() / shards[i]).path).value_or(FileInfo{});
  });
  std::string marks;
  for (const FileInfo& info : infos) marks += MarkOf(info);
  return marks;
}

// Where a step cannot be renamed away, its items outlast its record for a moment.
bool IsItemOfDeletedStep(const Folder& folder) {
  const Location& item = folder.location();
  if (item.path.empty() || folder.HasFile(orbax::kStepMetadataName)) {
    return false;
  }
  try {
    return item.store->Stat((item.Parent() / kTombstoneName).path) &&
           Folder(item.Parent()).IsRestOfDeletedStep();
  } catch (const Error& error) {
    if (error.error_number() != EACCES) throw;
    return false;
  }
}

StoredVersion VersionOfFolder(const Location& location, const FileInfo& info) {
  const Folder folder(location);
  const std::optional<Record> record =
      folder.HasRecord() ? RecordIfReadable(location) : std::nullopt;
  StoredVersion version = record ? RecordedVersion(location, *record) : StoredVersion{location};
  // The index files come and go around one record, and only the start of a deletion matters.
  const std::string_view tombstone = folder.HasFile(kTombstoneName) ? kTombstoneName : "";
  version.marks = record ? std::string(tombstone) : MarksOfFolder(folder, info);
  version.is_gone = folder.IsRestOfDeletedStep() || IsItemOfDeletedStep(folder) ||
                    (folder.entries().empty() && !location.store->Stat(location.path));
  return version;
}

StoredVersion VersionOfFile(const Location& file) {
  StoredVersion version{file};
  try {
    version.held = file.store->OpenReader(file.path);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
  }
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  version.is_gone = !info;
  version.marks = info ? MarkOf(*info) + std::to_string(info->inode) : "";
  return version;
}

}  // namespace

StoredVersion VersionAt(const Location& location) {
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  if (info) return info->is_directory ? VersionOfFolder(location, *info) : VersionOfFile(location);
  StoredVersion nothing{.location = location, .marks = "", .is_gone = true};
  // A sharded model goes by the name that it would have as one file.
  if (location.path.ends_with(safetensors::kSuffix)) {
    const auto index = location.store->Stat(location.path + std::string(safetensors::kIndexSuffix));
    if (index) nothing.marks = MarkOf(*index);
  }
  return nothing;
}

StoredVersion RecordedVersion(const Location& directory, const Contents& contents) {
  return {
      .location = directory, .id = contents.id, .has_attached_files = !contents.attached.empty()};
}

void AddShards(StoredVersion& index, std::vector<std::string> shards) {
  index.shards = std::move(shards);
  index.marks = index.marks.value_or("") + MarksOfShards(index.location, index.shards);
}

bool IsCurrent(const StoredVersion& version) {
  StoredVersion now = VersionAt(version.location);
  if (!version.shards.empty()) AddShards(now, version.shards);
  return now.id == version.id && now.is_gone == version.is_gone &&
         (!version.marks || now.marks == version.marks);
}

}  // namespace shardkeep
