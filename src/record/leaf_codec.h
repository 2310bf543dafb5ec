// The binary form of leaves and their chunks, shared by the record and by the messages between
// processes. It covers the arrays that we write: Zarr v3 with no inner chunks. Each Read function
// is the inverse of its Write function, and throws kCorrupt on damage.

#pragma once

#include <span>
#include <vector>

#include "base/bytes.h"
#include "tree/contents.h"

namespace shardkeep {

// Bounds what a damaged or crafted count of leaves can make a reader allocate.
inline constexpr uint64_t kMaxRecordedLeaves = 1 << 22;

// Version 2 adds the memory kind of a sharding.
inline constexpr uint64_t kNewestFormatVersion = 2;

// The oldest version of the format that can hold these leaves.
uint64_t FormatVersionFor(std::span<const Leaf> leaves);

void WriteLeaves(ByteWriter& out, std::span<const Leaf> leaves,
                 uint64_t version = kNewestFormatVersion);
std::vector<Leaf> ReadLeaves(ByteReader& in, uint64_t version = kNewestFormatVersion);

// What ReadLeaves spends from a Budget on these, apart from their strings.
uint64_t CostOfLeaves(std::span<const Leaf> leaves);

void WriteChunks(ByteWriter& out, std::span<const ChunkRef> chunks);
std::vector<ChunkRef> ReadChunks(ByteReader& in);

void WriteDataFiles(ByteWriter& out, std::span<const DataFile> files);
std::vector<DataFile> ReadDataFiles(ByteReader& in);

// A path that stays inside the checkpoint. Spends kEntryCost.
std::string ReadFilePath(ByteReader& in);

}  // namespace shardkeep
