// How wide a process's traffic with a bucket is: how many requests at once, and of what size. One
// connection carries 50 to 90 MB/s, so only their number can fill a fast link. The bindings start
// from ForThisHost, apply the user's options, and hand the result to BucketStore.

#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "store/store.h"

namespace shardkeep {

// S3 and GCS refuse a smaller part, other than the last of an upload.
inline constexpr uint64_t kMinPartBytes = 5 * kMiB;
// Half a data file. With larger parts a file would go up in one request.
inline constexpr uint64_t kMaxPartBytes = kGiB;
// Each request has a thread and a socket, and a process is usually allowed 1,024 descriptors.
inline constexpr int kMaxConcurrency = 256;

struct TransferSettings {
  // A host's link is roughly in proportion to its cores. Its memory bounds what may be in flight.
  static TransferSettings For(int cores, uint64_t memory_bytes);
  static TransferSettings ForThisHost();

  StoreTraits Traits() const;

  int concurrency = 16;  // Requests in flight.
  // The size of a part, and about that of a read. A block may be 1/32 above its round size.
  uint64_t part_bytes = 8 * kMiB + 256 * kKiB;
  // If the client has no requests for parts, each block is an object of its own, which is as wide.
  bool multipart = true;
  // Whether the client copies what it is given to send, so that a block takes twice the memory.
  bool client_copies = false;
};

}  // namespace shardkeep
