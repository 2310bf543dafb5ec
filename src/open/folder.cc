#include "open/folder.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "array/zarr.h"
#include "base/interrupt.h"
#include "formats/orbax/msgpack_reader.h"
#include "ocdbt/reader.h"
#include "record/bad_file.h"
#include "record/file_names.h"
#include "record/record.h"

namespace shardkeep {
namespace {

// Bounds on the subfolders that are looked into, since each costs a request: how many are sampled
// for Zarr arrays, and how many a folder with no step marker may have and still count as a step.
constexpr size_t kSampledFolders = 8;
constexpr ptrdiff_t kMaxUnmarkedItems = 16;

bool MarksATree(const FileInfo& entry) {
  const std::string_view name = entry.name;
  if (entry.is_directory) {
    return name.starts_with(orbax::kProcessStorePrefix) || name == orbax::kArrayMetadataFolder;
  }
  return name == orbax::kTreeMetadataName || name == orbax::kShardingName ||
         name == orbax::kStringsName || ocdbt::IsManifestName(name);
}

}  // namespace

bool LooksLikeMsgpack(const Location& file, uint64_t size) {
  return orbax::StartsMsgpackTree(FirstBytes(file, size));
}

Folder::Folder(Location location)
    : location_(std::move(location)), entries_(location_.store->List(location_.path, "")) {
  CheckInterrupt();
  std::erase_if(entries_, [](const FileInfo& entry) { return IsLitter(entry.name); });
}

const FileInfo* Folder::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(entries_, name, std::less(), &FileInfo::name);
  return found != entries_.end() && found->name == name ? &*found : nullptr;
}

bool Folder::HasFile(std::string_view name) const {
  const FileInfo* entry = Find(name);
  return entry != nullptr && !entry->is_directory;
}

bool Folder::HasFolder(std::string_view name) const {
  const FileInfo* entry = Find(name);
  return entry != nullptr && entry->is_directory;
}

bool Folder::HasRecord() const { return HasFile(kRecordName) || HasFile(kRecordCopyName); }

bool Folder::HasDataFile(bool (*matches)(std::string_view)) const {
  return HasFolder(orbax::kDataFolder) &&
         std::ranges::any_of(Folder(location_ / orbax::kDataFolder).entries(), matches,
                             &FileInfo::name);
}

bool Folder::HasOurData() const { return HasDataFile(IsOurDataFileName); }

bool Folder::IsRestOfDeletedStep() const {
  return HasFile(kTombstoneName) && !HasRecord() && !HasFile(orbax::kCommitFileName);
}

bool IsClosedFolder(const Location& folder, const Error& error) {
  // A bucket's refusal is about the credentials.
  return error.error_number() == EACCES && folder.store->abilities().keeps_directories;
}

// A group of Zarr's own is somebody's data set, and so is the odd array among other things.
bool Folder::HoldsMostlyZarrArrays() const {
  if (HasFile(".zgroup") || HasFile(MetadataKey(3))) return false;
  size_t sampled = 0;
  size_t arrays = 0;
  for (const FileInfo& entry : entries_) {
    if (!entry.is_directory || entry.name.ends_with(".zarr")) continue;
    // In a bucket one listing costs less than asking for one name that is not there.
    std::optional<Folder> listed;
    if (!location_.store->abilities().answers_quickly) listed.emplace(location_ / entry.name);
    const auto has = [&](std::string_view name) {
      return listed ? listed->HasFile(name)
                    : location_.store->Stat((location_ / entry.name / name).path).has_value();
    };
    try {
      // A step of a run.
      if (has(orbax::kStepMetadataName)) return false;
    } catch (const Error& error) {
      if (!IsClosedFolder(location_ / entry.name, error)) throw;
      continue;
    }
    if (has(MetadataKey(2)) || has(MetadataKey(3))) {
      // An item that is one bare array makes this its step.
      if (has(orbax::kTreeMetadataName)) return false;
      ++arrays;
    }
    if (++sampled == kSampledFolders) break;
  }
  return 2 * arrays > sampled;
}

bool Folder::HoldsTree() const {
  if (std::ranges::any_of(entries_, MarksATree)) return true;
  // TensorFlow has a text file of this name.
  if (const FileInfo* packed = Find(orbax::kMsgpackName); packed && !packed->is_directory) {
    const Location file = location_ / packed->name;
    if (LooksLikeMsgpack(file, packed->size) || !ExplainBadFile(file, packed->size).empty()) {
      return true;
    }
  }
  return HasDataFile(IsDataFileName) || HoldsMostlyZarrArrays();
}

bool Folder::HasStepMarker() const {
  // Items have commit files too, and those that are not trees have no subfolders.
  return HasRecord() || HasFile(orbax::kStepMetadataName) || HasFile(orbax::kV1MarkerName) ||
         (HasFile(orbax::kCommitFileName) &&
          std::ranges::any_of(entries_, &FileInfo::is_directory));
}

size_t Folder::CountTreeItems() const {
  if (std::ranges::count_if(entries_, &FileInfo::is_directory) > kMaxUnmarkedItems) return 0;
  size_t trees = 0;
  for (const FileInfo& entry : entries_) {
    if (!entry.is_directory) continue;
    const Folder item(location_ / entry.name);
    if (item.HasFile(orbax::kStepMetadataName)) return 0;
    if (item.HoldsTree()) ++trees;
  }
  return trees;
}

}  // namespace shardkeep
