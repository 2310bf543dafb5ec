// Reading in bounded memory. A window is as much of some arrays as the caller holds at once. The
// tools that copy, average or compare arrays, and a load that moves a shard in pieces, call Read
// for each window and then Finish.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "load/window_part.h"
#include "tree/contents.h"

namespace shardkeep {

// Reads arrays that do not fit in memory, a window at a time.
//
// A chunk must be decoded from its start, and Orbax may store a whole array as one. So chunks that
// outlast a window keep their decoder, which waits where the window ended.
class WindowReader {
 public:
  // `window_bytes` is about how much each Read asks for. A decoder that waits holds a few slabs, so
  // an array with more than `max_paused` chunks side by side is decoded anew for each window.
  explicit WindowReader(uint64_t window_bytes, uint64_t max_paused = 16);
  ~WindowReader();
  WindowReader(const WindowReader&) = delete;
  WindowReader& operator=(const WindowReader&) = delete;

  // From call to call, the boxes of one leaf should follow one another in C order, as those of
  // SlabShape do: a step back has a chunk decoded anew. Damage is kCorrupt, but may show only in a
  // later call, or in Finish.
  void Read(std::span<const WindowPart> parts);

  // Checks the rest of the chunks that were read in part, unless `still_to_come` needs them.
  void Finish(std::span<const WindowPart> still_to_come = {});

 private:
  class PausedChunk;
  using Parts = std::vector<const WindowPart*>;
  using Place = std::pair<const Leaf*, int64_t>;  // With the index of a chunk.
  using PartsByChunk = std::map<Place, Parts>;

  bool IsWorthPausing(const Leaf& leaf) const;
  PartsByChunk ChunksToPause(std::span<const WindowPart> parts) const;
  void ReadPausing(const PartsByChunk& chunks);

  uint64_t window_bytes_;
  uint64_t max_paused_;
  std::map<Place, std::unique_ptr<PausedChunk>> paused_;
};

}  // namespace shardkeep
