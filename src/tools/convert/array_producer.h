// The seam between where a tool's arrays come from (a copy, a mean) and where they go (a
// checkpoint, a safetensors model). The writer calls Fill for each window, which is as much as it
// holds in memory at once, and then Finish.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "array/view.h"
#include "base/bytes.h"

namespace shardkeep {

// A dense box of one leaf of a new checkpoint, in that leaf's dtype.
struct LeafPart {
  size_t leaf = 0;
  View into;
};

// Gives the arrays of a new checkpoint to what writes it, a window at a time.
class ArrayProducer {
 public:
  virtual ~ArrayProducer() = default;

  // About the most that one Fill should ask for.
  virtual uint64_t window_bytes() const = 0;

  // Over all calls, the boxes of one leaf come together and follow one another in C order,
  // or tile by tile for a leaf that a rule makes.
  virtual void Fill(std::span<const LeafPart> parts) = 0;

  // Damage may show only now, so nothing is published before this has returned.
  virtual void Finish() = 0;
};

}  // namespace shardkeep
