#include "commit/destination_state.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ocdbt/reader.h"
#include "open/folder.h"
#include "open/unfinished.h"
#include "record/file_names.h"
#include "record/record_reader.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// A folder that holds one of these is a checkpoint.
constexpr std::array<std::string_view, 5> kTellingNames = {
    kRecordName, kRecordCopyName, orbax::kTreeMetadataName, orbax::kStepMetadataName,
    ocdbt::kManifestName};
constexpr std::array<std::string_view, 5> kOtherOwnNames = {
    orbax::kShardingName, orbax::kStringsName, orbax::kArrayMetadataFolder, orbax::kCommitFileName,
    orbax::kOriginalsFolder};

bool Has(const std::vector<FileInfo>& entries, std::string_view name) {
  return std::ranges::any_of(
      entries, [&](const FileInfo& entry) { return entry.name == name && !entry.is_directory; });
}

// What may be thrown away. Other hidden files, which readers ignore too, are the user's.
bool IsDisposable(std::string_view path) {
  const std::string_view name = BaseName(path);
  // A step in which a save has begun anew may still have the tombstone of the one before.
  return IsSystemLitter(name) || name.starts_with(kClaimPrefix) || name == kTombstoneName ||
         WriterOfDraft(TopName(path));
}

// Old Orbax releases wrote none of the telling names, only a msgpack tree called `checkpoint`.
bool HasMsgpackTree(const Location& folder, const std::vector<FileInfo>& entries) {
  const auto file = std::ranges::find(entries, orbax::kMsgpackName, &FileInfo::name);
  return file != entries.end() && !file->is_directory &&
         LooksLikeMsgpack(folder / file->name, file->size);
}

[[noreturn]] void FailOtherThings(const Location& folder, std::string_view example) {
  Fail(ErrorCode::kExists,
       "{} is a folder that is not a checkpoint (it holds {}), so it is never replaced. Save to a "
       "new or empty folder.",
       folder.Shown(), Printable(example));
}

// The files of a folder that must hold nothing but litter and data files. It looks no deeper than
// an item's data folder, so that a huge unrelated folder is refused at once.
void ListDataFiles(const Location& root, const std::string& below,
                   const std::vector<FileInfo>& entries, std::vector<FileInfo>& files) {
  // A save that has claimed the folder makes the folders of its items first.
  const auto is_claim = [](const FileInfo& file) { return file.name.starts_with(kClaimPrefix); };
  if (entries.empty() && !below.empty() && BaseName(below) != orbax::kDataFolder &&
      std::ranges::none_of(files, is_claim)) {
    FailOtherThings(root, below);
  }
  for (const FileInfo& entry : entries) {
    const std::string path = JoinPath(below, entry.name);
    if (!entry.is_directory && (WriterOfFile(path) || path == kRecordName)) {
      files.push_back({path, false, entry.size, entry.modified_ns});
    } else if (IsDisposable(path)) {
      continue;
    } else if (entry.is_directory &&
               (below.empty() || path == JoinPath(TopName(path), orbax::kDataFolder))) {
      ListDataFiles(root, path, root.store->List((root / path).path, ""), files);
    } else {
      FailOtherThings(root, path);
    }
  }
}

DestinationState StateWithoutIndex(const Location& folder, const std::vector<FileInfo>& entries) {
  std::vector<FileInfo> files;
  ListDataFiles(folder, "", entries, files);
  DestinationState found{DestinationState::Kind::kUnused};
  if (const auto marker = std::ranges::find_if(files, IsPartMarker, &FileInfo::name);
      marker != files.end()) {
    found = {DestinationState::Kind::kCheckpoint, std::string(*WriterOfFile(marker->name))};
  }
  for (FileInfo& file : files) {
    if (WriterOfFile(file.name) == found.id) {
      found.files.push_back(std::move(file.name));
    } else {
      found.unfinished.push_back(std::move(file));
    }
  }
  return found;
}

// Whether a file shows that the name at the top of its path is part of a checkpoint of Orbax's.
bool TellsOfOrbax(std::string_view path) {
  const std::string_view name = BaseName(path);
  const bool is_json_item = !ParentPath(path).empty() &&
                            (name == orbax::kJsonItemName || name == orbax::kV1JsonItemName ||
                             name == orbax::kMetricsName || name == orbax::kStringsName);
  return is_json_item || TopName(path) == orbax::kDataFolder || ocdbt::IsManifestName(name) ||
         name == orbax::kTreeMetadataName || name == orbax::kMsgpackName ||
         name == orbax::kV1MarkerName || name == MetadataKey(2) || name == MetadataKey(3);
}

// Only our record says exactly which files are the checkpoint's.
DestinationState StateOfCheckpoint(const Location& folder) {
  DestinationState found{DestinationState::Kind::kCheckpoint};
  const std::optional<Record> record = RecordIfReadable(folder);
  std::set<std::string, std::less<>> own(kTellingNames.begin(), kTellingNames.end());
  for (const std::string_view name : kOtherOwnNames) own.emplace(name);
  // A handler that wraps another has data files that are named after a save of its own.
  std::set<std::string_view> attached;
  std::vector<FileInfo> listing = folder.store->Walk(folder.path);
  if (record) {
    found.id = record->id;
    for (const FileDigest& file : record->index_files) own.emplace(TopName(file.path));
    for (const FileDigest& file : record->attached) {
      own.emplace(TopName(file.path));
      attached.insert(file.path);
    }
  } else {
    for (const FileInfo& file : listing) {
      if (TellsOfOrbax(file.name)) own.emplace(TopName(file.name));
    }
  }
  for (FileInfo& file : listing) {
    const std::optional<std::string_view> writer = WriterOfFile(file.name);
    if (writer && writer != found.id && !attached.contains(file.name)) {
      // Another save may be under way here. One that is deeper down is to another destination.
      const std::string_view item = ParentPath(ParentPath(file.name));
      if (record && (item.empty() || (own.contains(item) && record->has_items))) {
        found.unfinished.push_back(std::move(file));
      }
    } else if (writer || own.contains(TopName(file.name))) {
      found.files.push_back(std::move(file.name));
    } else if (!IsDisposable(file.name)) {
      found.has_other_files = true;
    }
  }
  return found;
}

}  // namespace

DestinationState ExamineDestination(const Location& destination, bool overwrite, bool among_others,
                                    std::string_view overwrite_option) {
  Store& store = *destination.store;
  const std::optional<FileInfo> info = store.Stat(destination.path);
  if (!info) return {};
  if (!info->is_directory) {
    Fail(ErrorCode::kExists, "{} is a file, and a checkpoint is a folder{}", destination.Shown(),
         overwrite_option.empty() ? "" : ". Save somewhere else.");
  }
  const std::vector<FileInfo> entries = store.List(destination.path, "");
  if (entries.empty()) return {DestinationState::Kind::kEmpty};

  const bool may_be_cut_short = Has(entries, kRecordName) && !Has(entries, kRecordCopyName);
  const bool indexed =
      (std::ranges::any_of(kTellingNames, [&](auto name) { return Has(entries, name); }) ||
       HasMsgpackTree(destination, entries)) &&
      !(may_be_cut_short && HoldsUnfinishedSave(destination));
  if (!indexed && among_others && !Folder(destination).HasOurData()) {
    return {DestinationState::Kind::kUnused};
  }
  DestinationState found = indexed ? DestinationState{DestinationState::Kind::kCheckpoint}
                                   : StateWithoutIndex(destination, entries);
  if (found.kind == DestinationState::Kind::kCheckpoint && !overwrite) {
    const std::string advice =
        fmt::format(". Save somewhere else, or pass {}=True.", overwrite_option);
    Fail(ErrorCode::kExists, "{} already holds a checkpoint{}", destination.Shown(),
         overwrite_option.empty() ? "" : advice);
  }
  return indexed ? StateOfCheckpoint(destination) : found;
}

}  // namespace shardkeep
