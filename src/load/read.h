// The one routine that reads array data from an opened checkpoint. The caller says which boxes of
// which arrays it wants, and supplies the memory. ArrayLoader, WindowReader and `verify` are built
// on it.

#pragma once

#include <climits>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "array/transform.h"
#include "array/view.h"
#include "base/buffer.h"
#include "shardkeep/error.h"
#include "together/share_plan.h"
#include "tree/contents.h"

namespace shardkeep {

// What is wanted of one stored array leaf. For one that a rule makes, see window_part.h.
struct ReadRequest {
  const Leaf* leaf = nullptr;
  // The boxes to fill, which may overlap, and their element type: the leaf's, or one to Cast to.
  std::vector<View> into;
  DType dtype = DType::kFloat32;
  // If set, the whole array is read instead, and passed here piece by piece in the leaf's own
  // dtype, from several threads and in any order. The pieces do not overlap or overhang.
  std::function<void(const ConstView& piece)> visit;
  const Transform* transform = nullptr;  // If set, the boxes of `into` are of its factors.
};

struct ReadOptions {
  // If set, damage (kCorrupt) is reported here with the request's index, once per chunk, and the
  // read goes on. Otherwise it is thrown, naming the leaf, the file and the next step.
  std::function<void(size_t request, const Error& error)> on_damage;
  // Stored bytes done and in all.
  std::function<void(uint64_t done, uint64_t total)> on_progress;
  // Memory grows with the number of threads, which otherwise follows the store and the machine.
  int max_threads = INT_MAX;
  // Fresh memory that views point into, if there is any. It is faulted in as it is about to be
  // filled.
  const Buffer* fresh_memory = nullptr;
  // If set, it opens the checkpoint's data files in place of the store.
  std::function<std::unique_ptr<FileReader>(uint32_t file)> open;
};

// Reads only the chunks that the requests touch, each once however many boxes want it, in
// parallel and in bounded memory, and checks every checksum. The callbacks in `options` are never
// run concurrently. Returns the number of bytes fetched from the store.
uint64_t ReadArrays(const Checkpoint& checkpoint, std::span<const ReadRequest> requests,
                    const ReadOptions& options = {});

// One chunk to decode, for all the views of a request that it touches.
struct ChunkRead {
  size_t request = 0;
  int64_t index = 0;
  const ChunkRef* stored = nullptr;  // Null for a chunk that reads as the fill value.
  std::vector<uint32_t> views;
  // If set, `stored` is only this part of the chunk, as plain elements.
  const Box* part = nullptr;
};

// Chunks that lie close together in one file, in order, and are fetched with one read; or a single
// chunk that is not stored, or is too large to fetch at once.
using MergedRead = std::span<const ChunkRead>;

// Which bytes go where. The reads point into `chunks`.
struct ReadPlan {
  std::vector<ChunkRead> chunks;
  std::vector<MergedRead> reads;
  uint64_t stored_bytes = 0;
  std::deque<std::pair<ChunkRef, Box>> parts;  // What the chunks that are read in part point to.
};

// Leaves that are lost are left out. A chunk with no checksum or compression, as in safetensors, is
// read only from the first row that is wanted to the last, if `files` shows that to be safe.
ReadPlan PlanReads(std::span<const ReadRequest> requests, const StoreTraits& traits,
                   std::span<const DataFile> files = {});

// The ranges of remote files that ReadArrays is sure to fetch for `requests`, in its order.
std::vector<FileRange> RangesToShare(const Checkpoint& checkpoint,
                                     std::span<const ReadRequest> requests);

}  // namespace shardkeep
