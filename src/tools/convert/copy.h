// Saves a checkpoint whose arrays are read from other checkpoints a window (a bounded part) at a
// time, so that they need not fit in memory. `convert`, `average` and a repair to a new folder
// write through this.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/progress.h"
#include "load/window_reader.h"
#include "save/save.h"
#include "tools/convert/array_producer.h"

namespace shardkeep {

// A new checkpoint whose arrays come from opened ones.
struct CopyInput {
  // As for Save. Each array has the dtype and the shape of its source.
  Contents contents;
  std::vector<ArraySource> sources;  // For each leaf; only those of arrays are used.

  // Adds a leaf of `checkpoint` as it is. The result can be given another path.
  Leaf& Add(const Checkpoint& checkpoint, const Leaf& leaf);
};

// How much of the arrays a copy holds at once: four blocks of the usual 8 MiB.
inline constexpr uint64_t kCopyWindowBytes = 32 * kMiB;

// The leaf whose chunks are read for one that a rule takes, or null if it is in memory.
using StoredAs = std::function<const Leaf*(const Leaf& taken)>;

// The window for writing these arrays in C order. Under a rule, one of the usual size may need a
// little of many chunks, which the next reads again. It is then as large as 512 MiB allow two to
// be.
uint64_t WindowBytesFor(std::span<const ArraySource> sources, const StoredAs& stored_as = nullptr);

// Produces each leaf from one leaf of an opened checkpoint.
class CopyProducer final : public ArrayProducer {
 public:
  explicit CopyProducer(uint64_t window_bytes = kCopyWindowBytes)
      : window_bytes_(window_bytes), reader_(window_bytes) {}

  // The next leaf, and the dtype that it is to have if it is an array.
  void Add(const ArraySource& source, DType dtype) { leaves_.push_back({source, {}, dtype}); }

  uint64_t window_bytes() const override { return window_bytes_; }
  void Fill(std::span<const LeafPart> parts) override;
  void Finish() override { reader_.Finish(); }

 private:
  uint64_t window_bytes_;
  WindowReader reader_;
  std::vector<WindowPart> leaves_;
};

// Saves `contents` in bounded memory. Like any save, it leaves the whole checkpoint or none.
void SaveFrom(const Location& destination, Contents contents, ArrayProducer& producer,
              const SaveOptions& options, const Progress& on_progress);

struct CopyOptions {
  SaveOptions save;
  uint64_t window_bytes = kCopyWindowBytes;
  Progress on_progress;
};

// SaveFrom, with the arrays as they are.
void CopyLeaves(const Location& destination, CopyInput input, const CopyOptions& options);

// kInvalid if a save to `destination` would put files into `source`, or replace it.
void CheckApart(const Location& source, const Location& destination);

}  // namespace shardkeep
