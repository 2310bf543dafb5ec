#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/buffer.h"

namespace shardkeep {

// One ReusedBuffer, handed out in slices that live on by themselves. A huge page is released to the
// kernel once no slice touches it, and the whole is reused once the last slice is gone.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  explicit Arena(size_t size);

  // The next `size` bytes, with unspecified contents. Take every slice before dropping any.
  std::shared_ptr<std::byte> Take(size_t size);

  void FaultIn() const { buffer_->FaultIn(size_); }

 private:
  void Drop(size_t offset, size_t size);

  size_t size_;
  size_t taken_ = 0;
  ReusedBuffer buffer_;
  std::vector<std::atomic<int>> slices_;  // For each huge page, how many touch it.
};

}  // namespace shardkeep
