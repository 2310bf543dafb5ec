// The FileWriter that a bucket's Store::OpenWriter returns. A large file goes up as a multipart
// upload: it is sent in pieces, called parts, and appears only when the service has joined them.
// bucket_writer.cc has the protocol.

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "store/bucket/bucket.h"
#include "store/store.h"

namespace shardkeep {

// No listing shows a multipart upload, and its parts are billed until somebody aborts it. So while
// one is under way there is an empty object beside it, with this added to its name. Whoever removes
// that object, with the other files of a dead writer, aborts the upload first.
inline constexpr std::string_view kUploadSuffix = ".shardkeep-upload";

// Memory for parts, which the writers that are open at one time reuse. Thread-safe.
class PartPool {
 public:
  Buffer Take(uint64_t size);
  void Return(Buffer buffer);

 private:
  std::mutex mutex_;
  std::vector<Buffer> idle_;
};

// For `part_bytes`, if the client has no multipart uploads.
inline constexpr uint64_t kWholeFile = UINT64_MAX;

// Writes a file of up to one part with a single request, and a larger one as a multipart upload.
// Append copies its block, and returns when the parts that it has filled are sent. So the writer
// holds one part for each caller, and the one that it is filling.
std::unique_ptr<FileWriter> OpenBucketWriter(Bucket bucket, std::string key, uint64_t part_bytes,
                                             std::shared_ptr<PartPool> pool);

}  // namespace shardkeep
