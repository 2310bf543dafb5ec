// A "share" is all that one process wrote of a local step. Process 0's also has the record and the
// index files. Hosts hold and copy whole shares. Each has a list, a small file in the step's folder
// that is written last, so a host that has the list has the share. No I/O happens here.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace shardkeep {

// A copy is fetched and checked in extents of at most this size.
inline constexpr uint64_t kMaxExtentBytes = 8 * kMiB + 512 * kKiB;

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t crc = 0;
};

// Adds those of `bytes`, which are at `offset` of their file.
void AddExtents(uint64_t offset, Bytes bytes, std::vector<Extent>& extents);

struct ShareFile {
  std::string path;  // Relative to the step.
  std::vector<Extent> extents;

  uint64_t size() const;
};

// The durable step from which a local one has followed; see history.h.
struct Anchor {
  int64_t step = -1;  // Negative for a run that had none.
  std::string id;     // Empty if it is not known.
};

struct Share {
  std::string id;  // Of the save.
  std::string history;
  std::vector<Anchor> anchors;  // Only process 0's count.
  int rank = 0;
  int processes = 1;
  std::vector<ShareFile> files;
};

std::string EncodeShare(const Share& share);
// kCorrupt if it is damaged, or names a path outside the step.
Share DecodeShare(std::string_view bytes);

inline constexpr std::string_view kShareListPrefix = ".shardkeep-share-";
inline constexpr uint64_t kMaxShareListBytes = 64 * kMiB;
std::string ShareListName(int rank);

// The share that has `path`, as far as its name tells: that of a data file of the save `id` does,
// and any other is taken for process 0's.
int ShareByName(std::string_view path, std::string_view id);

}  // namespace shardkeep
