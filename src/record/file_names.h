#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace shardkeep::orbax {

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

inline constexpr uint64_t kMaxJsonFileBytes = kGiB;

}  // namespace shardkeep::orbax
