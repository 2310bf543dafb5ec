#include "tools/repair/in_place_repair.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "formats/orbax/index/index_files.h"
#include "open/folder.h"
#include "record/file_names.h"
#include "record/record_reader.h"
#include "store/writer_id.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

bool HasProblem(const Checkpoint& checkpoint, std::string_view kind) {
  return std::ranges::count(checkpoint.problems, kind, &Problem::kind) > 0;
}

std::optional<Record> ReadableRecord(const Location& directory) {
  try {
    std::vector<Problem> ignored;
    return ReadRecord(directory, ignored);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    return std::nullopt;
  }
}

// The record that everything in `directory` is derived from. For an item it is that of the step,
// which `directory` then becomes.
std::optional<Record> GoverningRecord(const std::string& id, Location& directory) {
  std::optional<Record> own = ReadableRecord(directory);
  if ((own && !IsRecordOfItem(*own)) || directory.path.empty()) return own;
  std::optional<Record> step = ReadableRecord(directory.Parent());
  const auto is_here = [&](const Leaf& leaf) {
    return leaf.path[0].text() == BaseName(directory.path);
  };
  if (!step || !step->has_items || (!id.empty() && step->id != id) ||
      std::ranges::none_of(step->leaves, is_here)) {
    return own;
  }
  directory = directory.Parent();
  return step;
}

// For a checkpoint of ours that was read through its other files: a record of what they showed.
Record RebuiltRecord(const Checkpoint& checkpoint) {
  Contents contents = checkpoint;
  if (!checkpoint.sole_item.empty()) PutUnder(checkpoint.sole_item, contents.leaves);
  contents.has_items |= !checkpoint.sole_item.empty();
  const auto data = std::ranges::find_if(
      contents.files, [](const DataFile& file) { return IsOurDataFileName(BaseName(file.path)); });
  const std::string_view name = data != contents.files.end() ? BaseName(data->path) : "";
  contents.id = name.empty() ? RandomHex(kWriterIdDigits) : name.substr(0, name.find('-'));
  return DecodeRecord(MakeIndexFiles(contents).record);
}

// The record comes first, since nothing else is read once it is there, and the marker last.
void Rederive(const Record& record, InPlaceRepair& repair) {
  IndexFiles index = MakeIndexFiles(record);
  if (IsRecordOfItem(record)) {
    // An item that was copied out of its step has none of the files of a top folder.
    std::erase_if(index.others, [&](const NamedBytes& file) {
      return std::ranges::count(record.index_files, file.path, &FileDigest::path) == 0;
    });
  } else {
    repair.AddWrites({{std::string(kRecordName), std::move(index.record)}});
  }
  repair.AddWrites(std::move(index.others));
  repair.AddWrites({std::move(index.marker)});
}

// Orbax takes any folder in a step for an item, so the originals go inside one of those.
std::string OriginalsFolder(const std::string& item) {
  std::string time = IsoTime(Clock::System().UnixNanos());
  std::erase(time, ':');
  return JoinPath(item, fmt::format("{}/{}-{}", orbax::kOriginalsFolder, time, RandomHex(4)));
}

}  // namespace

void InPlaceRepair::AddWrites(std::vector<NamedBytes> files) {
  Stage stage;
  for (NamedBytes& file : files) {
    std::optional<std::string> old = ReadIndexFile(directory / file.path);
    if (old == file.bytes) continue;
    if (old) originals.push_back({file.path, std::move(*old)});
    stage.written.push_back(std::move(file));
  }
  if (!stage.written.empty()) stages.push_back(std::move(stage));
}

void InPlaceRepair::AddRemovals(const std::vector<std::string>& paths) {
  Stage stage;
  for (const std::string& path : paths) {
    std::optional<std::string> old = ReadIndexFile(directory / path);
    if (!old) continue;
    originals.push_back({path, std::move(*old)});
    stage.removed.push_back(path);
  }
  if (!stage.removed.empty()) stages.push_back(std::move(stage));
}

InPlaceRepair PlanInPlaceRepair(const Checkpoint& checkpoint) {
  InPlaceRepair repair{.directory = checkpoint.directory};
  if (checkpoint.problems.empty()) return repair;
  if (HasProblem(checkpoint, "unfinished_save")) {
    repair.obstacle = "its save was never committed, and may still be running";
    return repair;
  }
  if (HasProblem(checkpoint, "stray_bytes")) {
    repair.obstacle =
        "a safetensors file has no index to replace. `shardkeep convert` writes a new one";
    return repair;
  }
  if (HasProblem(checkpoint, "damaged_custom_file")) {
    repair.obstacle = "a file that a custom handler wrote is damaged, and cannot be made again";
    return repair;
  }
  std::optional<Record> record;
  if (checkpoint.location.path == checkpoint.directory.path) {
    record = GoverningRecord(checkpoint.id, repair.directory);
  }
  if (!record) {
    // An index without them would hide the loss, and forget where they were if the files turn up.
    if (std::ranges::any_of(checkpoint.leaves, [](auto& leaf) { return !leaf.lost.empty(); })) {
      repair.obstacle = "values are lost, and a new index cannot bring them back";
      return repair;
    }
    if (HasProblem(checkpoint, "missing_record") || HasProblem(checkpoint, "damaged_record")) {
      record = RebuiltRecord(checkpoint);
    }
  }
  std::string item;
  if (record) {
    Rederive(*record, repair);
    if (record->has_items && !record->leaves.empty()) item = record->leaves[0].path[0].text();
  } else {
    try {
      item = PlanOrbaxRepair(checkpoint, repair);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalid) throw;
      return {.obstacle = error.what()};
    }
  }
  repair.originals_folder = OriginalsFolder(item);
  return repair;
}

std::vector<std::string> Describe(const InPlaceRepair& repair) {
  std::vector<std::string> lines;
  if (!repair.originals.empty()) {
    lines.push_back(fmt::format("keep {} in {}",
                                Counted(repair.originals.size(), "original", "originals"),
                                (repair.directory / repair.originals_folder).Shown()));
  }
  for (const InPlaceRepair::Stage& stage : repair.stages) {
    for (const auto& [path, bytes] : stage.written) {
      const bool replaces = std::ranges::count(repair.originals, path, &NamedBytes::path) > 0;
      lines.push_back(fmt::format("{} {} ({})", replaces ? "replace" : "add", Printable(path),
                                  HumanBytes(bytes.size())));
    }
    for (const std::string& path : stage.removed) lines.push_back("set aside " + Printable(path));
  }
  return lines;
}

void Apply(const InPlaceRepair& repair) {
  std::vector<NamedBytes> originals = repair.originals;
  for (NamedBytes& file : originals) file.path = JoinPath(repair.originals_folder, file.path);
  PutFiles(repair.directory, originals, PutMode::kUnseen);
  for (const InPlaceRepair::Stage& stage : repair.stages) {
    for (const NamedBytes& file : stage.written) {
      RemoveDeadDrafts((repair.directory / file.path).Parent(), DraftPath(BaseName(file.path), ""));
    }
    PutFiles(repair.directory, stage.written, PutMode::kReplace);
    for (const std::string& path : stage.removed) {
      const Location file = repair.directory / path;
      file.store->Remove(file.path);
      file.store->SyncDirectory(file.Parent().path);
    }
  }
}

}  // namespace shardkeep
