// Checks that all processes are saving the same tree. In the first round of a save each sends its
// Digest to process 0. Only if these differ do they call Explain, which compares the full
// descriptions.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "group/group.h"
#include "save/plan/plan.h"
#include "tree/contents.h"

namespace shardkeep {

// Of a whole array that is not empty, whatever its strides and chunks.
uint32_t CrcOfElements(const ZarrArray& zarr, const std::vector<ConstView>& sources);

// What the processes of a save must agree on, a line for each leaf that is not per-process: its
// path, type, chunks and placement, and the value of any that each process holds on its own.
class Agreement {
 public:
  // `sources` has the whole of every array with no placement.
  Agreement(const Contents& contents, const Placements& placements, const Sources& sources,
            bool compares_text = true);

  // A few bytes that are equal where the processes agree.
  std::string Digest() const;

  // A round of `group` that throws kMismatch on every process, saying how the tree of process
  // `other` differs from that of process 0.
  [[noreturn]] void Explain(Group& group, int other) const;

 private:
  std::string lines_;
};

}  // namespace shardkeep
