#include <gtest/gtest.h>

#include <array>
#include <atomic>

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

TEST(Buffer, ReleasesOnlyWholePages) {
  const Buffer buffer(3 * kMiB);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % kPageBytes, 0);
  buffer.data()[1] = buffer.data()[kMiB] = std::byte{1};
  buffer.Release(1, 2 * kMiB);
  EXPECT_EQ(buffer.data()[1], std::byte{1});
  EXPECT_EQ(buffer.data()[kMiB], std::byte{0});
  EXPECT_THROW(Buffer{SIZE_MAX}, std::bad_alloc);
}

TEST(ReusedBuffer, LendsTheSpareToOneUserAtATime) {
  const std::byte* spare = ReusedBuffer(4 * kMiB).data();
  const ReusedBuffer first(kMiB);
  EXPECT_EQ(first.data(), spare);
  EXPECT_NE(ReusedBuffer(kMiB).data(), spare);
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
