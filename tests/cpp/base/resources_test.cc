#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

void SpinUntilStopped() {
  for (;;) CheckInterrupt();
}

// Has the kernel take what it may, as it would under memory pressure.
void Reclaim(std::byte* data, size_t size) {
  constexpr int kPageOut = 21;  // MADV_PAGEOUT, which older headers lack.
  madvise(data, size, kPageOut);
}

TEST(Buffer, IsAlignedAndKeepsItsContentsWhileFaultedIn) {
  const Buffer buffer(32 * kMiB);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % kHugePageBytes, 0);
  buffer.data()[5 * kMiB] = std::byte{1};
  buffer.FaultIn({buffer.data(), buffer.size()});
  EXPECT_EQ(buffer.data()[5 * kMiB], std::byte{1});
  EXPECT_THROW(Buffer{SIZE_MAX}, std::bad_alloc);
}

TEST(ReusedBuffer, LendsTheSpareToOneUserAtATime) {
  using enum ReusedBuffer::Use;
  const std::byte* spare = ReusedBuffer(4 * kMiB, kStaging)->data();
  EXPECT_NE(ReusedBuffer(kKiB, kArrays)->data(), spare);
  const ReusedBuffer first(kMiB, kStaging);
  EXPECT_EQ(first->data(), spare);
  EXPECT_NE(ReusedBuffer(kMiB, kStaging)->data(), spare);
}

TEST(Arena, DroppingSlicesNeverHarmsTheOthers) {
  constexpr std::array<size_t, 7> kSizes = {kMiB,     5 * kMiB, kPageBytes, kMiB,
                                            6 * kMiB, kMiB,     3 * kMiB};
  constexpr size_t kTotal = 17 * kMiB + kPageBytes;
  for (size_t first_dropped = 0; first_dropped < 2; ++first_dropped) {
    std::vector<std::shared_ptr<std::byte>> slices;
    slices.reserve(kSizes.size());
    const auto arena = std::make_shared<Arena>(kTotal);
    for (const size_t size : kSizes) slices.push_back(arena->Take(size));
    std::byte* start = slices[0].get();
    std::memset(start, 1, kTotal);
    for (size_t i = first_dropped; i < slices.size(); i += 2) slices[i].reset();
    Reclaim(start, kTotal);
    for (size_t i = 1 - first_dropped; i < slices.size(); i += 2) {
      EXPECT_TRUE(AsText({slices[i].get(), kSizes[i]}) == std::string(kSizes[i], 1)) << i;
    }
  }
}

TEST(ParallelFor, VisitsEachIndexOnce) {
  std::array<size_t, 4> sums{};
  ParallelFor(1000, 4, [&](size_t index, int worker) { sums.at(worker) += index; });
  EXPECT_EQ(sums[0] + sums[1] + sums[2] + sums[3], 499'500);
}

TEST(ThreadPool, TheFirstFailureStopsTheOtherTasks) {
  std::atomic<bool> ran_later = false;
  ThreadPool pool(2);
  pool.Submit(SpinUntilStopped);
  pool.Submit([] { Fail(ErrorCode::kStorage, "first"); });
  pool.Submit([&] { ran_later = true; });
  EXPECT_ERROR(pool.Wait(), kStorage, "first");
  EXPECT_FALSE(ran_later);
}

TEST(ThreadPool, AnInterruptEndsTheWait) {
  const InterruptScope scope([] { Fail(ErrorCode::kCancelled, "Ctrl-C"); });
  EXPECT_ERROR(ParallelFor(2, 2, [](size_t, int) { SpinUntilStopped(); }), kCancelled, "Ctrl-C");
  const InterruptScope shield({});
  EXPECT_NO_THROW(CheckInterrupt());
}

}  // namespace
}  // namespace shardkeep
