#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace shardkeep {

// The alignment that direct I/O needs, of addresses, offsets and sizes.
inline constexpr size_t kPageBytes = 4096;

// Page-aligned memory straight from the kernel, in huge pages where it is large enough: faulting
// in small pages costs more than copying into them. It starts as zeros and is resident once
// touched.
class Buffer {
 public:
  Buffer() = default;
  // Throws std::bad_alloc.
  explicit Buffer(size_t size);
  ~Buffer();
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // The first `size` bytes, for use as scratch space. Growing loses the contents.
  MutableBytes Reserve(size_t size);

  // Makes it resident from front to back, beside the threads that fill it, and changes to small
  // pages for as long as those come faster. Huge ones are slow when the kernel has to compact
  // memory for them, or when a virtual machine has given its free ones back to the host. Open to
  // interrupts.
  void FaultIn() const;

  // Gives the pages that lie wholly inside this range back to the kernel.
  void Release(size_t offset, size_t size) const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Borrows the process's spare Buffer if it is large enough, and becomes the spare when destroyed
// if it is the larger one. So repeated saves copy into memory that is already resident.
// The kernel may take the spare's pages back whenever it is short of memory.
class ReusedBuffer {
 public:
  // The contents are unspecified.
  explicit ReusedBuffer(size_t size);
  ~ReusedBuffer();
  ReusedBuffer(const ReusedBuffer&) = delete;
  ReusedBuffer& operator=(const ReusedBuffer&) = delete;

  std::byte* data() const { return buffer_.data(); }

 private:
  Buffer buffer_;
  size_t used_;
};

}  // namespace shardkeep
