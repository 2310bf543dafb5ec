// A box of one array leaf, and the memory that is to get it. A leaf that a rule makes has no chunks
// of its own, so a reader first has StoredParts replace it by the arrays that it is made of.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "array/transform.h"
#include "array/view.h"
#include "load/read.h"
#include "tree/contents.h"

namespace shardkeep {

// An array leaf of an opened checkpoint.
struct ArraySource {
  const Checkpoint* checkpoint = nullptr;
  const Leaf* leaf = nullptr;
};

struct WindowPart {
  ArraySource source;
  View into;
  std::optional<DType> dtype;            // Of `into`, if that is not the leaf's own.
  const Transform* transform = nullptr;  // Only StoredParts sets it.
};

DType DTypeOf(const WindowPart& part);

// Parts of stored leaves that fill the same memory. It clears any padding that a rule adds.
std::vector<WindowPart> StoredParts(std::span<const WindowPart> parts);

// For one of those: the smallest box of its leaf that has all that it needs.
Box StoredBoxOf(const WindowPart& part);

// For those of one checkpoint: as few requests as can serve them, so that no chunk is read twice.
std::vector<ReadRequest> RequestsFor(std::span<const WindowPart> parts);

}  // namespace shardkeep
