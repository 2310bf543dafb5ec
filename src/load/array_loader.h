// The array half of a load from Python. The caller lists the arrays and shards that this process
// needs, and gets them back in batches of host memory, which it hands to NumPy or to JAX's devices.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/progress.h"
#include "load/read.h"
#include "load/window_reader.h"
#include "together/shared_reads.h"
#include "tree/contents.h"
#include "tree/tree.h"

namespace shardkeep {

// Equal boxes of an array, such as the distinct shards that this process's devices need. What lies
// beyond the end of the array reads as zeros.
struct Shards {
  Dims shape;
  std::vector<Dims> origins;
};

struct ArrayWanted {
  size_t leaf = 0;
  DType dtype = DType::kFloat32;
  std::shared_ptr<const Shards> shards;  // Null for the whole array.
  Residence residence = Residence::kHost;
};

// Some shards of one array, or the same piece of each of them.
struct LoadedPart {
  size_t array = 0;            // Indexes the wanted arrays.
  std::vector<size_t> shards;  // Indexes Shards::origins.
  // Both empty for whole shards. Pieces are to be written into their shards in the order in which
  // they come, since the end of one may be left for the next to overwrite; see PieceGrid.
  Dims piece_shape;
  Dims piece_start;
  bool completes_shards = true;

  // Each shard or piece is dense, and aligned so that JAX on the CPU adopts it with no copy.
  std::shared_ptr<std::byte> memory;
  uint64_t stride = 0;

  uint64_t size() const { return stride * shards.size(); }
};

struct LoaderOptions {
  // The largest shard that is moved whole. Other batches have half as much, which still keeps every
  // reader busy. So two batches and the readers' scratch space stay under 512 MiB.
  uint64_t batch_bytes = 192 * kMiB;
  // Puts batches at addresses that JAX cannot adopt, so that it copies them on the CPU too.
  bool misalign = false;
  std::shared_ptr<ProgressMeter> meter;  // May be null.
  // To read together with the other processes. The loader uses it up, unless that has been done.
  std::shared_ptr<Invitation> together;
};

// Allocates memory for arrays and reads straight into it, a batch at a time:
//
//   for (ArrayLoader loader(checkpoint, wanted); !loader.done();) Use(loader.Next());
//
// The first batch has every array that stays on the host, and each of those is freed by itself.
// The arrays for devices follow in batches of bounded size: several whole arrays, some shards of
// one, or pieces of its shards. A batch's memory is used again once all its parts have been
// dropped, so a caller that transfers one batch while the next is read needs two buffers in all.
class ArrayLoader {
 public:
  // `checkpoint` outlives the loader.
  ArrayLoader(const Checkpoint& checkpoint, std::vector<ArrayWanted> wanted,
              const LoaderOptions& options = {});

  bool done() const { return next_ == batches_.size(); }
  // Whether the next batch is one offloaded shard that is larger than a batch should be. The caller
  // then drops the batch before it first.
  bool next_is_oversized() const;

  // Damage is kCorrupt. In a chunk that spans batches it may show only with the last of them.
  std::vector<LoadedPart> Next();

  // For a caller that gives up before the end: the other processes stop waiting for this one.
  void Close() { shared_.reset(); }

 private:
  struct Planned : LoadedPart {
    Dims wanted_shape;  // What is to be read of each shard or piece.
    bool splits_chunks = false;
  };
  struct Batch {
    std::vector<Planned> parts;
    uint64_t bytes = 0;
    bool stays_on_host = false;
  };

  // What it takes to fill some parts.
  struct Reads {
    std::vector<ReadRequest> requests;
    std::vector<WindowPart> splitting;
  };

  Planned WholeShards(size_t array, size_t first, size_t count) const;
  void PlanTransfers(size_t array);
  void PlanPieces(size_t array);
  void Append(Planned part);
  std::shared_ptr<Buffer> IdleBuffer(uint64_t size);
  Reads ReadsFor(const std::vector<Planned>& parts) const;
  void MeetTheOthers();
  void Read(const std::vector<Planned>& parts, const Buffer& memory);

  const Checkpoint& checkpoint_;
  std::vector<ArrayWanted> wanted_;
  LoaderOptions options_;
  uint64_t usual_bytes_;  // Of a batch that is not a single shard.
  std::vector<Batch> batches_;
  size_t next_ = 0;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  WindowReader split_chunks_;
  std::unique_ptr<SharedReads> shared_;  // Null if this process reads alone.
  Stopwatch stopwatch_;
  uint64_t fetched_bytes_ = 0;
  uint64_t delivered_bytes_ = 0;
};

}  // namespace shardkeep
