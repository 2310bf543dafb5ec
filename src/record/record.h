// The record, `_SHARDKEEP`, is the one file that our own reader needs besides the data files: it
// holds the exact tree and the place of every chunk, under a checksum. It is stored twice, and the
// index files, which exist for Orbax's sake, can be made again from it. This header encodes and
// decodes it with no I/O; record_reader.h reads it from a store.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "record/file_names.h"
#include "tree/contents.h"

namespace shardkeep {

// Of a record, stored or decoded. It is far above any real one.
inline constexpr uint64_t kMaxRecordBytes = 2 * kGiB;

struct Record : Contents {
  std::vector<FileDigest> index_files;  // All that follow from the record; see IndexFiles.
  uint64_t version = 1;                 // Of the format.
};

// Whether `name` can be the folder of an item.
bool IsItemName(std::string_view name);

// In the oldest version of the format that can hold `contents`. The result pays for its own
// decoding (see base/budget.h), and what no budget would cover is kInvalid.
std::string EncodeRecord(const Contents& contents, const std::vector<FileDigest>& index_files);

// Damage, or more than the Budget covers, is kCorrupt, and a later format version kInvalid. The
// result is safe to read from: shapes are within limits, every chunk is listed, and paths stay
// inside the checkpoint.
Record DecodeRecord(std::string_view bytes);

}  // namespace shardkeep
