// The names of the files and folders in a checkpoint, and tests that recognise them. Writers,
// readers and clean-up all take the names from here, so they agree on what belongs to whom.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardkeep {

// Orbax's names, which our checkpoints have too.
namespace orbax {

// In the folder of a tree.
inline constexpr std::string_view kTreeMetadataName = "_METADATA";
inline constexpr std::string_view kShardingName = "_sharding";
inline constexpr std::string_view kStringsName = "_strings.json";
inline constexpr std::string_view kArrayMetadataFolder = "array_metadatas";
inline constexpr std::string_view kMsgpackName = "checkpoint";
inline constexpr std::string_view kDataFolder = "d";
inline constexpr std::string_view kProcessStorePrefix = "ocdbt.process_";

// In the folder of a step, or of a tree that was saved on its own.
inline constexpr std::string_view kStepMetadataName = "_CHECKPOINT_METADATA";
inline constexpr std::string_view kCommitFileName = "commit_success.txt";
inline constexpr std::string_view kV1MarkerName = "orbax.checkpoint";
// A folder that holds one JSON file of the same name. It is not an item.
inline constexpr std::string_view kMetricsName = "metrics";

// The file of a JSON item, and its name in Orbax's v1 API.
inline constexpr std::string_view kJsonItemName = "metadata";
inline constexpr std::string_view kV1JsonItemName = "data.json";

// Where an in-place repair keeps the files that it replaced.
inline constexpr std::string_view kOriginalsFolder = ".shardkeep-originals";

}  // namespace orbax

// The record, and its spare copy.
inline constexpr std::string_view kRecordName = "_SHARDKEEP";
inline constexpr std::string_view kRecordCopyName = "_SHARDKEEP.copy";

// A save is written under its final name followed by this, and perhaps by `-` and an identifier.
inline constexpr std::string_view kTemporaryMark = ".orbax-checkpoint-tmp";

// Marks a step in a bucket that has only some of its files: it is being deleted, or copied there.
// It counts only while the step has no record and no commit file.
inline constexpr std::string_view kTombstoneName = "_SHARDKEEP.deleted";

// In a run: Orbax's folder for the run's own metadata.
inline constexpr std::string_view kRunMetadataFolder = "metadata";

// A step that must make way, and is not deleted, is renamed to `<label>.<name>.<id>`.
inline constexpr std::string_view kDamagedLabel = "damaged";
inline constexpr std::string_view kUnfinishedLabel = "unfinished";
inline constexpr std::string_view kNotFiniteLabel = "not-finite";
inline constexpr std::string_view kAbandonedLabel = "abandoned";
inline constexpr std::array kSetAsideLabels = {kDamagedLabel, kUnfinishedLabel, kNotFiniteLabel,
                                               kAbandonedLabel};

bool IsTemporaryName(std::string_view name);
// The name without the mark and what follows it.
std::string_view FinalName(std::string_view name);

// What file managers, archivers and file systems leave behind.
bool IsSystemLitter(std::string_view name);
// That, and any hidden name except Zarr's own.
bool IsLitter(std::string_view name);

// `<id>-<process>-<n>`, as we name the files in `d/`.
bool IsOurDataFileName(std::string_view name);
// That, or the 32 hexadecimal digits of TensorStore.
bool IsDataFileName(std::string_view name);

// The `number`th data file of process `rank`, relative to the checkpoint.
std::string DataFilePath(std::string_view item, std::string_view id, int rank, size_t number);

// The writer of this file, if its name says so, as those of data files, claims and drafts do.
std::optional<std::string_view> WriterOfFile(std::string_view path);

// Says that process `rank` has committed its part into a private folder, which has no record.
std::string PartMarkerPath(std::string_view id, int rank);
bool IsPartMarker(std::string_view path);

// The claim of a save: a file in the folder that it writes to. By it the other processes check that
// they see process 0's folder. In place, it stays until the save ends, and whoever removes it stops
// the save from committing. It holds kClaimOfNew, or only a line break if there was a
// checkpoint already, so a listing tells the two apart by their size.
inline constexpr std::string_view kClaimPrefix = ".shardkeep-probe-";
inline constexpr std::string_view kClaimOfNew = "new\n";
std::string ClaimPath(std::string_view id);

// The format of weights that the end of a name stands for, such as "GGUF", or "" for none.
std::string_view WeightFormatOf(std::string_view name);

// Stands in place of an id in the name of the folder by which writers take turns.
inline constexpr std::string_view kLeaseId = "turn";

}  // namespace shardkeep
