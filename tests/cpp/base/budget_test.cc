#include "base/budget.h"

#include <gtest/gtest.h>

#include "base/zstd.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

TEST(Budget, FollowsWhatIsStoredAndStaysSpent) {
  Budget::Spend(UINT64_MAX);  // None is open.
  const Budget budget;
  Budget::Earn(Budget::StoredBytesFor(kGiB));
  Budget::Spend(kGiB);
  EXPECT_ERROR(Budget::Spend(1), kCorrupt, "limit of 1.0 GiB");
  Budget::Earn(kGiB);
  EXPECT_ERROR(Budget::Check(), kCorrupt, "limit of 1.0 GiB");
}

TEST(Budget, AnInnerOneJoinsTheOuterAndCountsMoreOnlyWhenShort) {
  const Budget outer;
  int calls = 0;
  {
    const Budget inner([&] { return ++calls * kKiB; });
    Budget::Spend(Budget::kFreeBytes);
    EXPECT_EQ(calls, 0);
    Budget::Spend(Budget::kExpansion * kKiB);
    EXPECT_EQ(calls, 1);
  }
  EXPECT_ERROR(Budget::Spend(1), kCorrupt, "limit");
}

TEST(Budget, HasACeiling) {
  const Budget budget;
  Budget::Earn(UINT64_MAX);
  Budget::Spend(Budget::kMaxBytes);
  EXPECT_ERROR(Budget::Spend(UINT64_MAX), kCorrupt, "limit of 32.0 GiB");
}

TEST(Budget, PaysForWhatZstdExpandsAndNotForPadding) {
  const std::string raw(kMiB, 'a');
  std::string stored = ZstdCompress(raw);
  ZstdPad(stored, 1000);
  EXPECT_GE(stored.size(), 1000);
  const Budget budget;
  Budget::Spend(Budget::kFreeBytes - kMiB);
  EXPECT_TRUE(ZstdDecompress(stored, kGiB) == raw);
  EXPECT_ERROR(ZstdDecompress(stored, kGiB), kCorrupt, "expand");
}

}  // namespace
}  // namespace shardkeep
