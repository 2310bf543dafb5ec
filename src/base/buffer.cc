#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/platform.h"

namespace shardkeep {
namespace {

// The processor time, in nanoseconds, that faulting a range in takes, if the system can do that.
std::optional<int64_t> CostOfFaultingIn(std::byte* data, size_t size) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * kNanosPerSecond + time.tv_nsec;
  };
  const int64_t start = now();
  if (!Populate({data, size})) return std::nullopt;
  return now() - start;
}

// Passed around by exchange and not under a lock, which a fork could copy while it is held.
std::atomic<Buffer*> spare = nullptr;

std::unique_ptr<Buffer> SwapSpare(std::unique_ptr<Buffer> next) {
  return std::unique_ptr<Buffer>(spare.exchange(next.release()));
}

}  // namespace

// Knows which huge pages' worth of a buffer have been faulted in, and which kind of page is faster.
class Buffer::Pager {
 public:
  // With fewer pages than this, the choice would be made when it no longer matters.
  static constexpr size_t kFewestPages = 8;

  explicit Pager(size_t pages) : claimed_(pages) {}

  // True for the first caller only.
  bool Claim(size_t page) { return !claimed_[page].exchange(true); }

  // Takes what one page's worth cost. If the other kind is now faster, says whether that is huge.
  std::optional<bool> Note(int64_t cost_ns) {
    // Zeroing 2 MiB takes longer than this, so the memory was resident.
    constexpr int64_t kResidentNs = 20'000;
    // Costs come in streaks of fast and slow pages, so it takes the mean of several to tell.
    constexpr int kSamples = 4;
    constexpr size_t kProbeBytes = kHugePageBytes / 8;
    if (cost_ns < kResidentNs) return std::nullopt;
    const std::lock_guard lock(mutex_);
    total_ns_ += cost_ns;
    if (++samples_ < kSamples) return std::nullopt;
    const int64_t mean_ns = std::exchange(total_ns_, 0) / std::exchange(samples_, 0);
    if (other_ns_ == 0) {
      other_ns_ = 8 * CostOfFaultingIn(Buffer(kProbeBytes).data(), kProbeBytes).value_or(mean_ns);
    }
    if (mean_ns <= other_ns_ + other_ns_ / 4) return std::nullopt;
    other_ns_ = mean_ns;
    is_huge_ = !is_huge_;
    return is_huge_;
  }

 private:
  std::vector<std::atomic<bool>> claimed_;
  std::mutex mutex_;
  bool is_huge_ = true;
  int64_t total_ns_ = 0;
  int samples_ = 0;
  int64_t other_ns_ = 0;  // What the other kind of page last cost.
};

Buffer::Buffer() = default;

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
  PreferHugePages({data_, size}, true);
  const size_t pages = size / kHugePageBytes;
  if (pages >= Pager::kFewestPages) pager_ = std::make_unique<Pager>(pages);
}

Buffer::~Buffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

Buffer::Buffer(Buffer&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      size_(std::exchange(other.size_, 0)),
      pager_(std::move(other.pager_)) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(pager_, other.pager_);
  return *this;
}

MutableBytes Buffer::Reserve(size_t size) {
  if (size > size_) {
    *this = Buffer();
    // With room to grow, since sizes often creep upward.
    *this = Buffer(size + std::min(size / 4, kHugePageBytes));
    PreferHugePages({data_, size_}, false);
  }
  return {data_, size};
}

void Buffer::FaultIn(Bytes range, Pages pages) const {
  if (!pager_ || range.data() < data_ || range.data() >= data_ + size_) return;
  const size_t begin = range.data() - data_;
  const size_t end = std::min(begin + range.size(), RoundDown(size_, kHugePageBytes));
  for (size_t at = RoundDown(begin, kHugePageBytes); at < end; at += kHugePageBytes) {
    if (!pager_->Claim(at / kHugePageBytes)) continue;
    CheckInterrupt();
    const std::optional<int64_t> cost_ns = CostOfFaultingIn(data_ + at, kHugePageBytes);
    if (!cost_ns || pages == Pages::kHuge) continue;
    if (const auto huge = pager_->Note(*cost_ns)) PreferHugePages({data_, size_}, *huge);
  }
}

void Buffer::Release(size_t offset, size_t size) const {
  // Advice on part of a huge page would split it.
  const size_t begin = RoundUp(offset, kHugePageBytes);
  const size_t end = RoundDown(std::min(offset + size, size_), kHugePageBytes);
  if (begin < end) AllowReclaim({data_ + begin, end - begin});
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
  const bool inherit = use == Use::kArrays;
  if (!InheritOnFork({buffer_.data(), buffer_.size()}, inherit) && inherit) {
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
