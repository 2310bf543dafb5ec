// Who reads what when processes load together. Each process lists the ranges of files that it is
// going to read. Process 0 cuts these into "pieces", each wanted whole by some set of processes,
// and makes one of them its "owner", which alone reads it from the storage. No I/O happens here.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace shardkeep {

// An owner holds a few pieces in memory, so no wanted range may be larger than this.
inline constexpr uint64_t kMaxPieceBytes = 16 * kMiB;

struct FileRange {
  uint32_t file = 0;  // Indexes Contents::files.
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
};

// A process's message to process 0. Only processes with the same `checkpoint` share anything.
std::string EncodeWants(std::string_view address, std::string_view checkpoint,
                        const std::vector<FileRange>& ranges);

struct SharedPiece : FileRange {
  int owner = 0;
  size_t readers = 0;  // Indexes SharePlan::reader_sets.
};

// The pieces that one process wants, and that others want too.
struct SharePlan {
  static SharePlan Decode(std::string_view bytes);

  // The index of the first piece that ends after this byte, or else of one in a later file.
  size_t FirstFrom(uint32_t file, uint64_t offset) const;

  std::vector<SharedPiece> pieces;  // By file and offset.
  std::vector<std::vector<int>> reader_sets;
  std::map<int, std::string> addresses;  // Of all those readers.
};

// The encoded plan of each rank that has sent wants. Replicas get the same one. Nothing is shared
// unless that spares the storage at least `least_bytes`.
std::map<int, std::shared_ptr<const std::string>> PlanSharing(
    const std::map<int, std::string>& wants, uint64_t least_bytes);

}  // namespace shardkeep
