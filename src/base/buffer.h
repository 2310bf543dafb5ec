// Large blocks of memory for array data. Saves stage their writes in them, and loads read into
// them. Buffer owns the memory, ReusedBuffer keeps it from one operation for the next, and Arena
// shares one block among many arrays.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/bytes.h"

namespace shardkeep {

// The alignment that direct I/O needs, of addresses, offsets and sizes. The format's padding
// follows it, so it is the same on every machine. The system's page, SystemPageBytes(), is a
// multiple of it.
inline constexpr size_t kPageBytes = 4096;
// The unit in which memory is faulted in and released: a huge page where pages have 4 KiB, and a
// whole number of pages everywhere.
inline constexpr size_t kHugePageBytes = 2 * kMiB;

// Page-aligned memory straight from the kernel, in huge pages where it is large enough: faulting
// in small pages costs more than copying into them. It starts as zeros and is resident once
// touched.
class Buffer {
 public:
  Buffer();
  // Throws std::bad_alloc.
  explicit Buffer(size_t size);
  ~Buffer();
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // The first `size` bytes, for use as scratch space. Growing loses the contents, and takes small
  // pages, since the few huge ones that it would get can be slow to come by.
  MutableBytes Reserve(size_t size);

  enum class Pages : uint8_t {
    // Huge pages, unless they prove slow to come by, as when the kernel has to compact memory for
    // them or a virtual machine has given its free ones back to the host. Then small ones.
    kFastest,
    kHuge,  // For memory that is used many times, or when nobody waits. Every later use is faster.
  };
  // Makes the memory around `range` resident, unless it has been before. A thread calls it just
  // before it fills the range: one call costs far less than a fault for each page, and the fresh
  // memory is still in the cache. A range outside the buffer is ignored. Thread-safe.
  void FaultIn(Bytes range, Pages pages = Pages::kFastest) const;

  // Lets the kernel take the huge pages that lie wholly inside this range whenever it wants memory.
  // Their contents are then unspecified, but writing to them again is cheap until it has.
  void Release(size_t offset, size_t size) const;

 private:
  class Pager;

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  std::unique_ptr<Pager> pager_;  // Null for a buffer that is too small to need one.
};

// Borrows the process's spare Buffer if that fits, and becomes the spare when destroyed if it is
// the larger one. So repeated saves and loads work in memory that is already resident.
class ReusedBuffer {
 public:
  enum class Use : uint8_t {
    kStaging,  // For a moment, by the core alone.
    kArrays,   // For as long as the caller likes, and a forked child inherits the contents.
  };

  // The contents are unspecified, and the Buffer may be larger than `size`.
  ReusedBuffer(size_t size, Use use);
  ~ReusedBuffer();
  ReusedBuffer(const ReusedBuffer&) = delete;
  ReusedBuffer& operator=(const ReusedBuffer&) = delete;

  const Buffer& operator*() const { return buffer_; }
  const Buffer* operator->() const { return &buffer_; }

 private:
  Buffer buffer_;
};

// One ReusedBuffer, handed out in slices that live on by themselves. A huge page is released to the
// kernel once no slice touches it, and the whole is reused once the last slice is gone.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  explicit Arena(size_t size);

  // The next `size` bytes, with unspecified contents. Take every slice before dropping any.
  std::shared_ptr<std::byte> Take(size_t size);

  const Buffer& buffer() const { return *buffer_; }

 private:
  void Drop(size_t offset, size_t size);

  size_t size_;
  size_t taken_ = 0;
  ReusedBuffer buffer_;
  std::vector<std::atomic<int>> slices_;  // For each huge page, how many touch it.
};

}  // namespace shardkeep
