#include "tree/ties.h"

#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/hash128.h"

namespace shardkeep {
namespace {

// The leaves so far that share the chunks of one of them.
struct TiedLeaves {
  size_t original = 0;
  size_t count = 0;
};

std::vector<size_t> EachItsOwn(const Contents& contents) {
  std::vector<size_t> originals(contents.leaves.size());
  std::iota(originals.begin(), originals.end(), 0);
  return originals;
}

bool CanShareChunks(const Leaf& a, const Leaf& b, bool has_items) {
  return a.array.zarr.dtype == b.array.zarr.dtype && a.array.zarr.shape == b.array.zarr.shape &&
         (!has_items || a.path.at(0).text() == b.path.at(0).text());
}

}  // namespace

std::vector<size_t> OriginalsOf(const Contents& contents) {
  std::vector<size_t> originals = EachItsOwn(contents);
  if (!contents.styles.empty()) return originals;
  std::unordered_map<uint64_t, TiedLeaves> by_tie;
  for (size_t i = 0; i < originals.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    if (leaf.array.tie == 0 || PerProcessDepth(leaf.path)) continue;
    TiedLeaves& tied = by_tie[leaf.array.tie];
    if (tied.count == 0 || tied.count == kMaxTiedLeaves ||
        !CanShareChunks(contents.leaves[tied.original], leaf, contents.has_items)) {
      tied = {i};
    }
    ++tied.count;
    originals[i] = tied.original;
  }
  return originals;
}

void ShareTiedChunks(Contents& contents) {
  const std::vector<size_t> originals = OriginalsOf(contents);
  for (size_t i = 0; i < originals.size(); ++i) {
    if (originals[i] != i)
      contents.leaves[i].array.chunks = contents.leaves[originals[i]].array.chunks;
  }
}

std::vector<size_t> FindTies(Contents& contents) {
  std::vector<size_t> originals = EachItsOwn(contents);
  std::map<std::pair<uint32_t, uint64_t>, TiedLeaves> by_start;
  for (size_t i = 0; i < originals.size(); ++i) {
    Array& array = contents.leaves[i].array;
    if (array.chunks.empty() || array.chunks[0].file >= contents.files.size()) continue;
    const ChunkRef& start = array.chunks[0];
    TiedLeaves& tied =
        by_start.try_emplace({start.file, start.offset}, TiedLeaves{i}).first->second;
    Array& original = contents.leaves[tied.original].array;
    if (++tied.count == 1 || tied.count > kMaxTiedLeaves || array.zarr != original.zarr ||
        array.chunks != original.chunks) {
      continue;
    }
    // The name of a data file has the id of its save.
    const uint64_t place = HashOf(AsBytes(contents.files[start.file].path)).low + start.offset;
    array.tie = original.tie = place == 0 ? 1 : place;
    originals[i] = tied.original;
  }
  return originals;
}

}  // namespace shardkeep
