#include "save/process_index.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/zstd.h"
#include "record/leaf_codec.h"
#include "record/record.h"
#include "tree/ties.h"

namespace shardkeep {
namespace {

// Leaves of one sk.PerProcess value, which are adjacent.
using OwnLeaves = std::span<const Leaf>;

bool InSameValue(const Path& a, const Path& b) {
  const std::optional<size_t> depth = PerProcessDepth(a);
  return depth && depth == PerProcessDepth(b) &&
         std::equal(a.begin(), a.begin() + std::ptrdiff_t(*depth), b.begin());
}

// Visits each shared leaf, and each per-process value, in order.
template <typename Leaves, typename Shared, typename Own>
void Visit(Leaves& leaves, Shared on_shared, Own on_own) {
  for (auto first = leaves.begin(); first != leaves.end();) {
    if (!PerProcessDepth(first->path)) {
      on_shared(*first++);
      continue;
    }
    const auto end = std::find_if_not(
        first, leaves.end(), [&](const Leaf& leaf) { return InSameValue(first->path, leaf.path); });
    on_own(OwnLeaves(first, end));
    first = end;
  }
}

void ShiftFiles(std::vector<ChunkRef>& chunks, size_t first_file) {
  for (ChunkRef& chunk : chunks) chunk.file += first_file;
}

// In place of a chunk's index, until the process that wrote the chunk has been merged in.
constexpr int64_t kVacant = -1;

void PutInPlace(const std::vector<ChunkRef>& chunks, std::vector<ChunkRef>& all) {
  for (const ChunkRef& chunk : chunks) {
    SK_CHECK(chunk.index < std::ssize(all) && all[chunk.index].index == kVacant);
    all[chunk.index] = chunk;
  }
}

void MakeRoomForAllChunks(Leaf& leaf) {
  if (leaf.kind != LeafKind::kArray) return;
  std::vector<ChunkRef> all(leaf.array.zarr.grid().size(), {.index = kVacant});
  PutInPlace(leaf.array.chunks, all);
  leaf.array.chunks = std::move(all);
}

}  // namespace

std::string EncodeProcessIndex(const Contents& contents) {
  ByteWriter out;
  WriteDataFiles(out, contents.files);
  Visit(
      contents.leaves, [&](const Leaf& leaf) { WriteChunks(out, leaf.array.chunks); },
      [&](OwnLeaves leaves) { WriteLeaves(out, leaves); });
  return ZstdCompress(out.view());
}

void MergeProcessIndexes(Contents& contents, const std::vector<std::string>& parts) {
  if (parts.size() == 1) return ShareTiedChunks(contents);
  Visit(
      contents.leaves, [](Leaf& leaf) { MakeRoomForAllChunks(leaf); }, [](OwnLeaves /*leaves*/) {});
  // For each per-process value, the other processes' leaves.
  std::vector<std::vector<Leaf>> others;
  for (size_t rank = 1; rank < parts.size(); ++rank) {
    const std::string bytes = ZstdDecompress(parts[rank], kMaxRecordBytes);
    ByteReader in(bytes);
    const size_t first_file = contents.files.size();
    std::ranges::move(ReadDataFiles(in), std::back_inserter(contents.files));
    size_t value = 0;
    Visit(
        contents.leaves,
        [&](Leaf& leaf) {
          std::vector<ChunkRef> chunks = ReadChunks(in);
          ShiftFiles(chunks, first_file);
          PutInPlace(chunks, leaf.array.chunks);
        },
        [&](OwnLeaves /*leaves*/) {
          if (value == others.size()) others.emplace_back();
          for (Leaf& leaf : ReadLeaves(in)) {
            ShiftFiles(leaf.array.chunks, first_file);
            others[value].push_back(std::move(leaf));
          }
          ++value;
        });
    in.ExpectEnd();
  }

  std::vector<Leaf> merged;
  merged.reserve(contents.leaves.size());
  auto next = others.begin();
  Visit(
      contents.leaves, [&](Leaf& leaf) { merged.push_back(std::move(leaf)); },
      [&](OwnLeaves leaves) {
        std::ranges::copy(leaves, std::back_inserter(merged));
        std::ranges::move(*next++, std::back_inserter(merged));
      });
  contents.leaves = std::move(merged);
  ShareTiedChunks(contents);
  for (const Leaf& leaf : contents.leaves) {
    SK_CHECK(std::ranges::count(leaf.array.chunks, kVacant, &ChunkRef::index) == 0);
  }
}

}  // namespace shardkeep
