#include "open/open.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/json_cursor.h"
#include "base/log.h"
#include "base/text.h"
#include "formats/orbax/open_tree.h"
#include "formats/orbax/side_files.h"
#include "formats/safetensors/format.h"
#include "formats/safetensors/open.h"
#include "open/attempt.h"
#include "open/folder.h"
#include "open/live_writers.h"
#include "open/locate.h"
#include "open/model_files.h"
#include "open/steps.h"
#include "open/unfinished.h"
#include "open/version.h"
#include "record/file_names.h"
#include "record/problems.h"
#include "record/record_reader.h"

namespace shardkeep {
namespace {

// What the top folder of a save says about everything in it.
struct Surroundings {
  orbax::StepMetadata metadata;
  orbax::TreeContext context;
  std::vector<Problem> problems;
  // In a bucket, where Orbax writes under the final name: it has no commit time and no marker.
  bool uncommitted = false;
};

void Note(const Problem& problem, std::vector<Problem>& problems) {
  if (problem) problems.push_back(problem);
}

bool IsFile(const Location& location) {
  const std::optional<FileInfo> info = location.store->Stat(location.path);
  return info && !info->is_directory;
}

Surroundings ReadSurroundings(const Location& top) {
  Surroundings around;
  if (IsFile(top / orbax::kStepMetadataName)) {
    Note(Adding(ParseJsonFile(top, orbax::kStepMetadataName,
                              [&](auto json) { ParseStepMetadata(json, around.metadata); }),
                "It holds no values, only times, custom metadata and the list of items"),
         around.problems);
    around.uncommitted = !top.store->abilities().keeps_directories && around.problems.empty() &&
                         around.metadata.committed_ns == 0 && !IsFile(top / orbax::kCommitFileName);
  }
  const std::string metrics = JoinPath(orbax::kMetricsName, orbax::kMetricsName);
  if (IsFile(top / metrics)) {
    Note(ParseJsonFile(top, metrics,
                       [&](auto json) { around.metadata.metrics = CheckedJson(json); }),
         around.problems);
  }
  around.context.from_recent_release = !around.metadata.handlers.empty();
  around.context.unfinished = around.uncommitted || IsTemporaryName(BaseName(top.path));
  return around;
}

// Credentials may be good for one checkpoint's own prefix only.
bool MayLookAbove(const Location& tree) {
  try {
    IsFile(tree.Parent() / orbax::kStepMetadataName);
    return true;
  } catch (const Error& error) {
    if (error.error_number() != EACCES) throw;
    return false;
  }
}

// A tree has its own metadata if it was saved on its own, and otherwise shares that of its step.
Surroundings SurroundingsOfTree(const Location& tree) {
  if (tree.path.empty() || IsFile(tree / orbax::kStepMetadataName) || !MayLookAbove(tree)) {
    return ReadSurroundings(tree);
  }
  Surroundings around = ReadSurroundings(tree.Parent());
  around.problems.clear();
  around.context.unfinished |= IsTemporaryName(BaseName(tree.path));
  return around;
}

void Apply(Surroundings around, Checkpoint& checkpoint) {
  checkpoint.started_ns = around.metadata.started_ns;
  checkpoint.committed_ns = around.metadata.committed_ns;
  checkpoint.metrics = std::move(around.metadata.metrics);
  if (!around.metadata.custom.empty()) checkpoint.metadata = std::move(around.metadata.custom);
  checkpoint.problems.insert(checkpoint.problems.begin(), around.problems.begin(),
                             around.problems.end());
}

// Nothing if there is no record, or if it cannot be decoded, which is then added to `problems`.
std::optional<Checkpoint> OpenOurs(const Location& directory, std::vector<Problem>& problems,
                                   const OpenOptions& options = {}) {
  std::optional<Record> record;
  std::vector<Problem> found;
  try {
    record = ReadRecord(directory, found);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    Note(Adding({"damaged_record", error.what()},
                "The files for Orbax were read instead, which do not keep the kinds of containers "
                "and keys"),
         problems);
  }
  if (!record) return std::nullopt;
  // One page of a bucket's listing, so a shorter one takes a single request.
  constexpr size_t kLongListing = 1000;
  const bool lists = !options.skip_long_listing || record->files.size() <= kLongListing;
  if (lists) CompareWithFiles(directory, *record, found);
  return OpenRecorded(directory, std::move(*record), std::move(found));
}

// Adds the problems that are already known to a failure, because they are likely to be its cause.
template <typename Open>
Checkpoint Explaining(const std::vector<Problem>& problems, Open open) {
  try {
    return open();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt || problems.empty()) throw;
    throw Explained(error, problems[0].message + ". But ");
  }
}

Checkpoint OpenItemTree(const Location& directory, orbax::TreeContext context) {
  std::vector<Problem> problems;
  if (std::optional<Checkpoint> ours = OpenOurs(directory, problems)) return std::move(*ours);
  context.has_bad_records = !problems.empty();
  Checkpoint tree = Explaining(problems, [&] { return orbax::OpenTree(directory, context); });
  tree.problems.insert(tree.problems.begin(), problems.begin(), problems.end());
  return tree;
}

Checkpoint OpenJsonItem(const Location& directory, std::string_view file) {
  Checkpoint item;
  item.directory = item.location = directory;
  item.format = "Orbax (JSON)";
  Leaf& leaf = item.leaves.emplace_back(Leaf{.kind = LeafKind::kJson});
  const Problem problem =
      ParseJsonFile(directory, file, [&](auto json) { leaf.text = CheckedJson(json); });
  leaf.lost = problem.message;
  if (problem) item.problems.push_back({problem.kind, problem.message, true});
  return item;
}

bool IsJsonHandler(std::string_view handler) {
  return handler.ends_with("JsonCheckpointHandler") || handler.ends_with("JsonHandler");
}

bool IsTreeHandler(std::string_view handler) {
  return handler.find("PyTree") != std::string_view::npos ||
         handler.ends_with("StandardCheckpointHandler");
}

// The file of the JSON item in `folder`, or "" if it is no such item.
std::string JsonFileOf(const Folder& folder, std::string_view handler) {
  if (!handler.empty() && !IsJsonHandler(handler)) return "";
  for (const std::string_view name : {orbax::kJsonItemName, orbax::kV1JsonItemName}) {
    if (folder.HasFile(name)) return std::string(name);
  }
  if (handler.empty()) return "";
  // The handler can be given another name for its file.
  for (const FileInfo& entry : folder.entries()) {
    if (!entry.is_directory && entry.name != orbax::kCommitFileName) return entry.name;
  }
  return std::string(orbax::kJsonItemName);
}

Checkpoint LostItem(const Problem& problem) {
  Checkpoint item;
  Leaf& leaf = item.leaves.emplace_back();
  leaf.kind = LeafKind::kArray;
  leaf.lost = problem.message;
  item.problems.push_back({problem.kind, problem.message, true});
  return item;
}

// Nothing for an item that some other handler wrote in a format of its own.
std::optional<Checkpoint> OpenItem(const Location& directory, std::string_view handler,
                                   const orbax::TreeContext& context) {
  const Folder folder(directory);
  const bool holds_tree = folder.HasRecord() || folder.HoldsTree();
  if (const std::string file = holds_tree ? "" : JsonFileOf(folder, handler); !file.empty()) {
    return OpenJsonItem(directory, file);
  }
  if (!holds_tree && !IsTreeHandler(handler)) return std::nullopt;
  if (folder.entries().empty()) {
    return LostItem(
        {"missing_item", "the step lists this item, but its folder is missing or empty"});
  }
  try {
    return OpenItemTree(directory, context);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    return LostItem({"damaged_item", error.what()});
  }
}

void AddItem(const std::string& name, const std::string& folder, Checkpoint item,
             Checkpoint& step) {
  const auto first_file = static_cast<uint32_t>(step.files.size());
  for (DataFile& file : item.files) {
    file.path = JoinPath(folder, file.path);
    step.files.push_back(std::move(file));
  }
  const std::string where = fmt::format("in {}/, ", Printable(folder));
  for (Problem& problem : item.problems) {
    problem.message.insert(0, where);
    step.problems.push_back(std::move(problem));
  }
  const bool is_json = item.leaves.size() == 1 && item.leaves[0].kind == LeafKind::kJson;
  if (!item.format.empty() && (step.format.empty() || !is_json)) step.format = item.format;
  if (step.metadata.empty()) step.metadata = std::move(item.metadata);
  step.leaves.reserve(step.leaves.size() + item.leaves.size());
  for (Leaf& leaf : item.leaves) {
    leaf.path.insert(leaf.path.begin(), Key{name});
    if (!leaf.lost.empty()) leaf.lost.insert(0, where);
    for (ChunkRef& chunk : leaf.array.chunks) chunk.file += first_file;
    step.leaves.push_back(std::move(leaf));
  }
}

// The folder of each item, by its name: those that are there, and those that should be.
std::map<std::string, std::string> ItemFolders(const Folder& step, const Surroundings& around) {
  std::map<std::string, std::string> folders;
  for (const FileInfo& entry : step.entries()) {
    if (entry.is_directory) folders.emplace(FinalName(entry.name), entry.name);
  }
  for (const auto& [name, handler] : around.metadata.handlers) {
    if (StaysInside(name) && ParentPath(name).empty()) folders.emplace(name, name);
  }
  // A tree of that name is the user's own item.
  const auto metrics = folders.find(std::string(orbax::kMetricsName));
  if (metrics != folders.end() && !Folder(step.location() / metrics->second).HoldsTree()) {
    folders.erase(metrics);
  }
  return folders;
}

Checkpoint OpenItems(const Location& directory, Surroundings& around) {
  Checkpoint step;
  step.directory = step.location = directory;
  step.has_items = true;
  bool lacks_record = false;
  for (const auto& [name, folder] : ItemFolders(Folder(directory), around)) {
    orbax::TreeContext context = around.context;
    context.unfinished |= IsTemporaryName(folder);
    const std::string& handler = around.metadata.handlers[name];
    if (std::optional<Checkpoint> item = OpenItem(directory / folder, handler, context)) {
      lacks_record |= !item->id.empty() && !context.has_bad_records && !handler.empty();
      AddItem(name, folder, std::move(*item), step);
    } else {
      if (!Folder(directory / folder).entries().empty()) step.custom_items.push_back(name);
    }
  }
  if (step.format.empty()) {
    Fail(ErrorCode::kCorrupt, "{}",
         step.problems.empty() ? "it holds no item that is a tree or JSON"
                               : step.problems[0].message);
  }
  if (lacks_record) {
    step.problems.push_back(
        {"missing_record", fmt::format("the step's {} and {} are missing, so those of its items "
                                       "were read",
                                       kRecordName, kRecordCopyName)});
  }
  return step;
}

// A custom handler that wraps another has saved a tree, whose record the folder's own has replaced.
bool WrapsATree(const Checkpoint& ours) {
  return !ours.has_items &&
         std::ranges::count(ours.attached, orbax::kTreeMetadataName, &FileDigest::path) > 0;
}

Checkpoint Unwrapped(Checkpoint ours) {
  if (!WrapsATree(ours)) return ours;
  Checkpoint tree = orbax::OpenTree(ours.directory, {.has_bad_records = true});
  tree.committed_ns = ours.committed_ns;
  tree.metadata = std::move(ours.metadata);
  return tree;
}

Checkpoint OpenFolder(const Location& directory, PlaceKind kind, const OpenOptions& options) {
  std::vector<Problem> problems;
  if (auto ours = OpenOurs(directory, problems, options)) return Unwrapped(std::move(*ours));
  Surroundings around =
      kind == PlaceKind::kTree ? SurroundingsOfTree(directory) : ReadSurroundings(directory);
  around.context.has_bad_records = !problems.empty();
  around.problems.insert(around.problems.begin(), problems.begin(), problems.end());
  if (around.uncommitted) {
    around.problems.push_back({"unfinished_save",
                               "it has no commit marker and no commit time: the save is still "
                               "running, or stopped before its commit"});
  }
  const bool is_tree = kind == PlaceKind::kTree || around.metadata.handlers.contains("");
  Checkpoint checkpoint = Explaining(around.problems, [&] {
    return is_tree ? orbax::OpenTree(directory, around.context) : OpenItems(directory, around);
  });
  Apply(std::move(around), checkpoint);
  return checkpoint;
}

void StripSoleItem(Checkpoint& step) {
  if (!step.has_items || step.leaves.empty()) return;
  const Leaf& first = step.leaves.front();
  const Leaf& last = step.leaves.back();
  if (first.path.empty() || last.path.empty() || first.path[0].text() != last.path[0].text() ||
      first.kind == LeafKind::kJson) {
    return;
  }
  step.sole_item = first.path[0].text();
  step.has_items = false;
  for (Leaf& leaf : step.leaves) {
    if (!leaf.path.empty()) leaf.path.erase(leaf.path.begin());
  }
}

// Completes what OpenFolder gave for `place`.
Checkpoint Presented(Checkpoint checkpoint, const Place& place) {
  const Location& location = place.location;
  StripSoleItem(checkpoint);
  if (IsTemporaryName(BaseName(location.path)) ||
      (place.kind == PlaceKind::kTree && IsTemporaryName(BaseName(location.Parent().path)))) {
    checkpoint.problems.insert(checkpoint.problems.begin(),
                               {"unfinished_save",
                                "its folder has a temporary name: the save is still running, or "
                                "stopped before its commit"});
  }
  return checkpoint;
}

// A save in place shows under its final name before it has committed. On a disk, data files with
// no claim beside them are damage, unless their writer is still at work.
void RefuseUncommitted(const Location& location) {
  Store& store = *location.store;
  const auto is_before_commit = [](const FileInfo& file) {
    return IsOurDataFileName(BaseName(file.name)) || IsLitter(file.name) ||
           (file.name.starts_with(kRecordName) && file.name != kRecordName &&
            file.name != kRecordCopyName);
  };
  const std::vector<FileInfo> files = store.Walk(location.path);
  const bool has_only_data =
      !files.empty() && std::ranges::all_of(files, is_before_commit) &&
      (!store.abilities().keeps_directories || IsStillBeingWritten(location, files));
  if (!has_only_data && !HoldsUnfinishedSave(location)) return;
  Fail(ErrorCode::kNotFound,
       "there is no checkpoint at {}, only the data of a save that is still running or stopped "
       "before its commit",
       location.Shown());
}

Checkpoint OpenPlace(const Place& place, const OpenOptions& options) {
  const Location& location = place.location;
  try {
    if (place.kind == PlaceKind::kFile) return orbax::OpenMsgpackFile(location);
    if (place.kind == PlaceKind::kModel) {
      const bool is_flax = safetensors::IsIndexName(BaseName(location.path), kFlaxSuffix);
      return is_flax ? OpenFlaxShards(location) : safetensors::OpenModel(location);
    }
    if (place.kind == PlaceKind::kJsonItem) {
      return OpenJsonItem(location, JsonFileOf(Folder(location), ""));
    }
    const Budget budget;  // One for all the items of a step.
    Checkpoint checkpoint = OpenFolder(location, place.kind, options);
    Budget::Check();
    return Presented(std::move(checkpoint), place);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    RefuseUncommitted(location);
    throw Explained(error, fmt::format("cannot open {}: ", location.Shown()));
  }
}

// The usual case, which takes no request to tell the version: the record is one file, so it is
// whole by itself. Nothing if there is none, or if what is around it needs a closer look.
std::optional<Checkpoint> OpenByRecordAlone(const Place& place, const OpenOptions& options) {
  if (place.kind != PlaceKind::kTree && place.kind != PlaceKind::kStep) return std::nullopt;
  std::optional<Checkpoint> ours;
  try {
    std::vector<Problem> found_again_later;
    ours = OpenOurs(place.location, found_again_later, options);
  } catch (const Error& error) {
    if (!MayBeFromWriter(error)) throw;
  }
  if (!ours || WrapsATree(*ours) || std::ranges::any_of(ours->problems, &Problem::loses_data)) {
    return std::nullopt;
  }
  if (!ours->problems.empty() && !IsHalfwayCommitted(place.location)) return std::nullopt;
  ours->problems.clear();
  ours->version = RecordedVersion(place.location, *ours);
  return Presented(std::move(*ours), place);
}

// Opens `place` between two looks at its version.
Checkpoint OpenWatched(const Place& place, StoredVersion version, const OpenOptions& options,
                       ReadAttempt& attempt) {
  Checkpoint opened = OpenPlace(place, options);
  if (!opened.id.empty() && opened.id != version.id) attempt.StartAgain(place.location);
  if (std::ranges::any_of(opened.problems, &Problem::loses_data)) {
    attempt.ConfirmDamage();
  } else if (opened.id.empty() || !opened.problems.empty()) {
    attempt.Require(version);
  }
  if (place.kind == PlaceKind::kModel && IsModelIndexName(BaseName(place.location.path))) {
    std::vector<std::string> shards;
    for (const DataFile& file : opened.files) {
      if (StaysInside(file.path)) shards.push_back(file.path);
    }
    AddShards(version, std::move(shards));
  }
  opened.version = std::move(version);
  return opened;
}

}  // namespace

Checkpoint OpenCheckpoint(const Location& location, const OpenOptions& options) {
  Checkpoint opened;
  std::string warning;
  ReadConsistently([&](ReadAttempt& attempt) {
    const Place place = LocateCheckpoint(location);
    warning = place.warning;
    std::optional<Checkpoint> ours =
        options.needs_index_files ? std::nullopt : OpenByRecordAlone(place, options);
    try {
      opened = ours ? std::move(*ours)
                    : OpenWatched(place, WatchPlace(place, location, attempt), options, attempt);
    } catch (const Error& error) {
      // One job may have deleted the step that a run led to, and another begun to save it again.
      if (MayBeFromWriter(error) && place.location.path != location.path &&
          LocateCheckpoint(location).location.path != place.location.path) {
        attempt.StartAgain(place.location);
      }
      throw;
    }
  });
  if (!warning.empty()) Log(LogLevel::kWarning, warning);
  return opened;
}

}  // namespace shardkeep
