#include "open/locate.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>
#include <vector>

#include "array/zarr.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors/format.h"
#include "formats/safetensors/open.h"
#include "ocdbt/reader.h"
#include "open/attempt.h"
#include "open/folder.h"
#include "open/live_writers.h"
#include "open/model_files.h"
#include "open/passed_over.h"
#include "open/steps.h"
#include "record/bad_file.h"
#include "record/file_names.h"
#include "record/record.h"

namespace shardkeep {
namespace {

constexpr std::string_view kRunMetadataName = "_ROOT_METADATA";
// Bounds on the search around a path that is no checkpoint itself, so that a wrong path, such as a
// home folder, fails quickly and with a short message.
constexpr int kMaxLevelsUp = 4;
constexpr int kMaxLevelsDown = 3;
constexpr ptrdiff_t kMaxSearchedFolders = 64;
constexpr size_t kMaxSearchedEntries = 20'000;
constexpr size_t kCandidatesShown = 10;

bool Exists(const Location& location) { return location.store->Stat(location.path).has_value(); }

bool IsNamedLikeMsgpack(std::string_view name) {
  return name.ends_with(kFlaxSuffix) || (name.starts_with("checkpoint_") && ParseStepName(name));
}

PlaceKind IdentifyFile(const Location& file, uint64_t size) {
  if (IsModelIndexName(BaseName(file.path)) || safetensors::IsModel(file, size))
    return PlaceKind::kModel;
  const bool is_msgpack = IsNamedLikeMsgpack(BaseName(file.path)) || LooksLikeMsgpack(file, size);
  return is_msgpack ? PlaceKind::kFile : PlaceKind::kNothing;
}

// Whether a folder is the top of a tree, and not a store or an array inside one.
bool IsTopOfTree(const Folder& folder) {
  return folder.HasFile(orbax::kTreeMetadataName) || folder.HasFile(orbax::kStepMetadataName) ||
         folder.HasFile(orbax::kMsgpackName) || folder.HasRecord() ||
         folder.HasFolder(fmt::format("{}0", orbax::kProcessStorePrefix));
}

// Keys with a `/` make subfolders that look like items once a tree has lost its own files. The
// folder of a single leaf beside them shows that they are not.
bool HasLeavesAmongItems(const Folder& folder) {
  bool has_leaf = false;
  for (const FileInfo& entry : folder.entries()) {
    if (!entry.is_directory) continue;
    const Folder child(folder.location() / entry.name);
    if (IsTopOfTree(child)) return false;
    const bool is_array = child.HasFile(MetadataKey(2)) || child.HasFile(MetadataKey(3));
    has_leaf |= (is_array && !entry.name.ends_with(".zarr")) ||
                (child.entries().size() == 1 && child.HasFile(orbax::kStringsName));
  }
  return has_leaf;
}

PlaceKind IdentifyFolder(const Folder& folder) {
  if (folder.HoldsTree()) return PlaceKind::kTree;
  const Location& location = folder.location();
  if (folder.HasStepMarker()) return PlaceKind::kStep;
  if (HasSteps(location, folder.entries()) ||
      (folder.HasFolder(kRunMetadataFolder) &&
       Exists(location / kRunMetadataFolder / kRunMetadataName))) {
    return PlaceKind::kRun;
  }
  // Early releases left no mark in a step, so only its name tells it from a folder of checkpoints.
  const size_t trees = folder.CountTreeItems();
  if (trees > 0 && HasLeavesAmongItems(folder)) return PlaceKind::kTree;
  const bool is_named = ParseStepName(FinalName(BaseName(location.path))).has_value();
  return trees == 1 || (trees > 1 && is_named) ? PlaceKind::kStep : PlaceKind::kNothing;
}

bool LooksLikePartOfTree(const Folder& folder) {
  const std::string_view name = BaseName(folder.location().path);
  return name == orbax::kDataFolder || name == orbax::kArrayMetadataFolder ||
         name.starts_with(orbax::kProcessStorePrefix) || folder.HasFile(ocdbt::kManifestName) ||
         folder.HasFile(MetadataKey(2)) || folder.HasFile(MetadataKey(3)) ||
         folder.HasFile(orbax::kStringsName) || folder.HoldsTree();
}

// The folder above `location`. Nothing at the root, or if we may not look there.
std::optional<Folder> FolderAbove(const Location& location) {
  if (location.path.empty()) return std::nullopt;
  try {
    return Folder(location.Parent());
  } catch (const Error& error) {
    if (error.error_number() != EACCES && error.error_number() != EPERM) throw;
    return std::nullopt;
  }
}

std::optional<Place> TreeAround(const Folder& part) {
  if (IsTopOfTree(part) || !LooksLikePartOfTree(part)) return std::nullopt;
  Location at = part.location();
  for (int level = 0; level < kMaxLevelsUp; ++level, at = at.Parent()) {
    const std::optional<Folder> above = FolderAbove(at);
    if (!above) break;
    if (above->HoldsTree() && (IsTopOfTree(*above) || !part.HoldsTree())) {
      return TreeAround(*above).value_or(Place{above->location(), PlaceKind::kTree});
    }
    if (above->HasStepMarker()) break;
  }
  return std::nullopt;
}

// For the folders of a step or a run that are no trees.
std::optional<Place> StepOrRunAround(const Folder& part) {
  const std::string_view name = BaseName(part.location().path);
  const bool is_json = part.HasFile(orbax::kJsonItemName) || part.HasFile(orbax::kV1JsonItemName);
  if (!is_json && name != orbax::kMetricsName && name != kRunMetadataFolder) return std::nullopt;
  const std::optional<Folder> above = FolderAbove(part.location());
  const PlaceKind kind = above ? IdentifyFolder(*above) : PlaceKind::kNothing;
  if (!above || (kind != PlaceKind::kStep && kind != PlaceKind::kRun)) return std::nullopt;
  if (is_json && kind == PlaceKind::kStep) return Place{part.location(), PlaceKind::kJsonItem};
  if (name != (kind == PlaceKind::kStep ? orbax::kMetricsName : kRunMetadataFolder)) return {};
  return Place{above->location(), kind};
}

[[noreturn]] void FailAmbiguous(const Location& location, const std::vector<Place>& candidates) {
  std::vector<std::string> names;
  names.reserve(candidates.size());
  for (const Place& candidate : candidates) names.push_back(candidate.location.Shown());
  Fail(ErrorCode::kNotFound, "{} is not one checkpoint. Name one of those in it:\n  {}",
       location.Shown(), Abridged(names, kCandidatesShown, "\n  "));
}

// The only checkpoint just below `top`, or below the chain of lone folders that archives make.
std::optional<Place> OnlyOneBelow(const Folder& top, int levels) {
  const auto folders = std::ranges::count_if(top.entries(), &FileInfo::is_directory);
  std::vector<Place> found;
  for (const std::string& name : ModelsIn(top)) {
    const PlaceKind kind = name.ends_with(kFlaxSuffix) ? PlaceKind::kFile : PlaceKind::kModel;
    found.push_back({top.location() / name, kind});
  }
  ptrdiff_t searched_folders = 0;
  size_t searched_entries = 0;
  for (const FileInfo& entry : top.entries()) {
    const Location child = top.location() / entry.name;
    if (!entry.is_directory) continue;
    if (searched_folders == kMaxSearchedFolders || searched_entries > kMaxSearchedEntries) continue;
    ++searched_folders;
    if (IsTemporaryName(entry.name)) continue;
    try {
      const Folder folder(child);
      searched_entries += folder.entries().size();
      if (const PlaceKind kind = IdentifyFolder(folder); kind != PlaceKind::kNothing) {
        found.push_back({child, kind});
      } else if (folders == 1 && levels > 1) {
        if (auto deeper = OnlyOneBelow(folder, levels - 1)) found.push_back(*deeper);
      }
    } catch (const Error& error) {
      // Somebody else's folder is not the one that was meant.
      if (error.error_number() != EACCES || folders == 1) throw;
    }
  }
  if (found.empty()) return std::nullopt;
  if (found.size() > 1 || searched_folders < folders) FailAmbiguous(top.location(), found);
  return found[0];
}

std::optional<Place> SelfOrAround(const Folder& folder) {
  if (std::optional<Place> tree = TreeAround(folder)) return tree;
  const PlaceKind kind = IdentifyFolder(folder);
  if (kind != PlaceKind::kNothing) return Place{folder.location(), kind};
  return StepOrRunAround(folder);
}

bool IsPartOfCheckpoint(std::string_view name) {
  for (const std::string_view part :
       {orbax::kTreeMetadataName, orbax::kShardingName, orbax::kStringsName, orbax::kMsgpackName,
        orbax::kStepMetadataName, orbax::kCommitFileName, orbax::kV1MarkerName,
        orbax::kJsonItemName, orbax::kV1JsonItemName, orbax::kMetricsName, kRecordName,
        kRecordCopyName, kRunMetadataName, MetadataKey(2), MetadataKey(3)}) {
    if (name == part) return true;
  }
  return ocdbt::IsManifestName(name) || IsDataFileName(name);
}

Place LocateFile(const Location& file, uint64_t size) {
  if (IsPartOfCheckpoint(BaseName(file.path))) {
    if (const std::optional<Place> place = SelfOrAround(Folder(file.Parent()))) return *place;
  }
  if (const PlaceKind kind = IdentifyFile(file, size); kind != PlaceKind::kNothing)
    return {file, kind};
  const std::string cause = ExplainBadFile(file, size);
  Fail(ErrorCode::kNotFound, "{} is not a checkpoint. {}", file.Shown(),
       cause.empty() ? "Name the folder of a run, a step or a tree, or a Flax or safetensors file."
                     : cause);
}

Place LocateOnce(const Location& location) {
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  if (info && !info->is_directory) return LocateFile(location, info->size);
  // A sharded model goes by the name that it would have as one file.
  if (!info &&
      (location.path.ends_with(safetensors::kSuffix) || location.path.ends_with(kFlaxSuffix))) {
    const Location index{location.store, location.path + std::string(safetensors::kIndexSuffix)};
    if (Exists(index)) return {index, PlaceKind::kModel};
  }
  if (!info && location.store->BrokenLinkAt(location.path)) {
    Fail(ErrorCode::kNotFound, "there is no checkpoint at {}. {}", location.Shown(),
         ExplainBadFile(location, std::nullopt));
  }
  const Folder folder(location);
  if (folder.entries().empty()) {
    if (const auto links = PassedOver(location, {}, std::nullopt); !links.empty()) {
      Fail(ErrorCode::kNotFound, "there is no checkpoint at {}, only {}", location.Shown(),
           Abridged(links, kCandidatesShown, "; "));
    }
    Fail(ErrorCode::kNotFound, "there is no checkpoint at {}: {}", location.Shown(),
         info ? "the folder is empty" : "nothing has that name");
  }
  if (folder.IsRestOfDeletedStep()) {
    Fail(ErrorCode::kNotFound,
         "there is no checkpoint at {}, only the rest of a deleted step, or part of a copy",
         location.Shown());
  }
  if (const std::optional<Place> place = SelfOrAround(folder)) return *place;
  if (const std::optional<Place> place = OnlyOneBelow(folder, kMaxLevelsDown)) {
    // The tree may be one item of a save that has committed this folder since it was listed.
    const bool is_item = place->kind == PlaceKind::kTree && Folder(location).HasRecord();
    return is_item ? Place{location, PlaceKind::kStep} : *place;
  }
  RefuseBrokenModelLinks(location);
  Fail(ErrorCode::kNotFound,
       "there is no checkpoint at {} or just below it. Name the folder of a run, a step or a tree",
       location.Shown());
}

}  // namespace

PlaceKind Identify(const Location& location) {
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  if (info && !info->is_directory) return IdentifyFile(location, info->size);
  return IdentifyFolder(Folder(location));
}

Place Locate(const Location& location) {
  try {
    return LocateOnce(location);
  } catch (const Error& error) {
    if (!MayBeFromWriter(error)) throw;
  }
  // Only a failure is worth the requests that it takes to rule a writer out.
  Place place;
  ReadConsistently([&](ReadAttempt& attempt) {
    attempt.Watch(AwaitSettledVersion(location));
    place = LocateOnce(location);
  });
  return place;
}

Place NewestStep(const Location& run) {
  const Folder folder(run);
  const NewestSteps newest = FindNewestSteps(run, folder.entries());
  const std::optional<std::string> prefix = MainPrefix(newest.committed);
  std::vector<Place> others;
  for (const Step& step : newest.committed) {
    const Location location = run / step.name;
    others.push_back({location});
    if (step.prefix != prefix) continue;
    const PlaceKind kind = step.is_file ? PlaceKind::kFile : IdentifyFolder(Folder(location));
    const bool is_alone = kind == PlaceKind::kFile || kind == PlaceKind::kTree;
    return {location, is_alone ? kind : PlaceKind::kStep,
            PassedOverWarning(run, folder.entries(), step)};
  }
  if (!others.empty()) FailAmbiguous(run, others);
  std::vector<std::string> names;
  names.reserve(newest.skipped.size());
  for (const Step& step : newest.skipped) names.push_back(Printable(step.name));
  const std::string warning = PassedOverWarning(run, folder.entries(), std::nullopt);
  Fail(ErrorCode::kNotFound, "the run {} has no committed step{}{}{}{}", run.Shown(),
       names.empty() ? "" : ", only saves that did not finish: ", Abridged(names, kCandidatesShown),
       warning.empty() ? "" : ". ", warning);
}

Place LocateCheckpoint(const Location& location) {
  const Place place = Locate(location);
  return place.kind == PlaceKind::kRun ? NewestStep(place.location) : place;
}

StoredVersion WatchPlace(const Place& place, const Location& location, ReadAttempt& attempt) {
  StoredVersion version = AwaitSettledVersion(place.location);
  attempt.Watch(version);
  if (!version.is_gone) return version;
  // A model's name may lead to its other form by now, and a run to another step.
  if (place.location.path != location.path || place.kind == PlaceKind::kModel) {
    attempt.StartAgain(place.location);
  }
  Fail(ErrorCode::kNotFound, "there is no checkpoint at {}: it has been deleted", location.Shown());
}

}  // namespace shardkeep
