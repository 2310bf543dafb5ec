#include "base/arena.h"

#include "base/error.h"

namespace shardkeep {

Arena::Arena(size_t size)
    : size_(size), buffer_(size, ReusedBuffer::Use::kArrays), slices_(size / kHugePageBytes + 1) {
  buffer_->Release(size, buffer_->size() - size);
}

std::shared_ptr<std::byte> Arena::Take(size_t size) {
  SK_CHECK(size > 0 && size <= size_ - taken_);
  const size_t offset = taken_;
  taken_ += size;
  for (size_t page = offset / kHugePageBytes; page * kHugePageBytes < taken_; ++page) {
    ++slices_[page];
  }
  return {buffer_->data() + offset, [arena = shared_from_this(), offset,
                                     size](std::byte* /*data*/) { arena->Drop(offset, size); }};
}

void Arena::Drop(size_t offset, size_t size) {
  size_t first = offset / kHugePageBytes;
  size_t end = (offset + size - 1) / kHugePageBytes + 1;
  // Only the pages at its ends can be shared with another slice.
  if (end - first > 1 && --slices_[end - 1] > 0) --end;
  if (--slices_[first] > 0) ++first;
  buffer_->Release(first * kHugePageBytes, (end - first) * kHugePageBytes);
}

}  // namespace shardkeep
