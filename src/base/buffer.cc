#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace shardkeep {
namespace {

size_t SystemPageBytes() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

// The processor time, in nanoseconds, that faulting a range in takes. Nothing before Linux 5.14.
std::optional<int64_t> CostOfFaultingIn(std::byte* data, size_t size) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * kNanosPerSecond + time.tv_nsec;
  };
  const int64_t start = now();
  if (madvise(data, size, kPopulateWrite) != 0) return std::nullopt;
  return now() - start;
}

// Passed around by exchange and not under a lock, which a fork could copy while it is held.
std::atomic<Buffer*> spare = nullptr;

std::unique_ptr<Buffer> SwapSpare(std::unique_ptr<Buffer> next) {
  return std::unique_ptr<Buffer>(spare.exchange(next.release()));
}

}  // namespace

Buffer::Buffer(size_t size) {
  if (size == 0) return;
  if (size > SIZE_MAX / 2) throw std::bad_alloc();
  size = RoundUp(size, SystemPageBytes());
  const size_t slack = size >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(mapping);
  size_ = size;
  if (slack == 0) return;

  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = RoundUp(address, kHugePageBytes) - address;
  data_ += lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data_ + size, slack - lead);
  madvise(data_, size, MADV_HUGEPAGE);
}

Buffer::~Buffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

Buffer::Buffer(Buffer&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

MutableBytes Buffer::Reserve(size_t size) {
  if (size > size_) {
    *this = Buffer();
    // With room to grow, since sizes often creep upward.
    *this = Buffer(size + std::min(size / 4, kHugePageBytes));
    madvise(data_, size_, MADV_NOHUGEPAGE);
  }
  return {data_, size};
}

void Buffer::FaultIn(size_t size) const {
  constexpr size_t kSampleBytes = kHugePageBytes / 8;
  constexpr int64_t kAlreadyResidentNs = 20'000;
  constexpr int kSlowInARow = 3;
  if (size < 2 * kSlowInARow * kHugePageBytes) return;
  const auto sample_ns = CostOfFaultingIn(Buffer(kSampleBytes).data(), kSampleBytes);
  if (!sample_ns) return;

  bool huge = true;
  int64_t other_ns = *sample_ns * 8;  // What the other kind of page last cost.
  int slow = 0;
  for (size_t at = 0; at + kHugePageBytes <= size; at += kHugePageBytes) {
    CheckInterrupt();
    const int64_t cost_ns = CostOfFaultingIn(data_ + at, kHugePageBytes).value_or(0);
    if (cost_ns < kAlreadyResidentNs) continue;
    slow = cost_ns > other_ns + other_ns / 4 ? slow + 1 : 0;
    if (slow < kSlowInARow) continue;
    huge = !huge;
    other_ns = cost_ns;
    slow = 0;
    madvise(data_, size_, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }
}

void Buffer::Release(size_t offset, size_t size) const {
  // Advice on part of a huge page would split it.
  const size_t begin = RoundUp(offset, kHugePageBytes);
  const size_t end = RoundDown(std::min(offset + size, size_), kHugePageBytes);
  if (begin < end) madvise(data_ + begin, end - begin, MADV_FREE);
}

ReusedBuffer::ReusedBuffer(size_t size, Use use) {
  if (size == 0) return;
  if (std::unique_ptr<Buffer> idle = SwapSpare(nullptr); idle && idle->size() >= size) {
    // Small arrays must not keep a large spare from the next save.
    if (use == Use::kArrays && idle->size() / 2 > size) {
      SwapSpare(std::move(idle));
    } else {
      buffer_ = std::move(*idle);
    }
  }
  // The margin, which costs nothing untouched, lets a state's load and its save share one Buffer.
  if (buffer_.size() == 0) buffer_ = Buffer(size + std::min(size / 32, SIZE_MAX - size));
  // A data loader's fork would otherwise make every page of the next save fault again.
  const int on_fork = use == Use::kStaging ? MADV_WIPEONFORK : MADV_KEEPONFORK;
  if (madvise(buffer_.data(), buffer_.size(), on_fork) != 0 && use == Use::kArrays) {
    buffer_ = Buffer(size);
  }
}

ReusedBuffer::~ReusedBuffer() {
  const size_t size = buffer_.size();
  if (size == 0) return;
  std::unique_ptr<Buffer> other = SwapSpare(std::make_unique<Buffer>(std::move(buffer_)));
  if (other && other->size() > size) SwapSpare(std::move(other));
}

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
