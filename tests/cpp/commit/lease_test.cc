#include "commit/lease.h"

#include <gtest/gtest.h>

#include "commit/commit.h"
#include "store/writer_id.h"
#include "support/memory_store.h"

namespace shardkeep {
namespace {

// Time goes by only when somebody sleeps.
class FakeClock final : public Clock {
 public:
  int64_t UnixNanos() const override { return static_cast<int64_t>(now_s_ * kNanosPerSecond); }
  double SteadySeconds() const override { return now_s_; }
  void Sleep(double seconds) override { now_s_ += seconds; }

 private:
  double now_s_ = 1000;
};

constexpr std::string_view kOnAnotherHost = "00000000000000010123456789abcdef";

TEST(Lease, IsTakenFromAnotherHostOnlyAfterTwoMinutes) {
  FakeClock clock;
  const Location file{MemoryStore::Create({.clock = &clock}), "lease"};
  file.store->Put(file.path, kOnAnotherHost, PutMode::kExclusive);
  const Stopwatch waited(clock);
  const WriterId id;
  Lease lease(file, id.text());
  lease.Take();
  EXPECT_NEAR(waited.Seconds(), 120, 1);
  EXPECT_EQ(file.store->Get(file.path, kWriterIdDigits), id.text());
}

TEST(Staging, OfAnotherHostIsRemovedOnlyAfterAnHourOfSilence) {
  FakeClock clock;
  const Location step{MemoryStore::Create({.clock = &clock}), "run/7"};
  const Location staging = StagingLocation(step, std::string(kOnAnotherHost));
  MakeDirectories(staging);
  clock.Sleep(kSilenceSeconds - 1);
  step.store->Put((staging / "data").path, "still writing", PutMode::kUnseen);
  clock.Sleep(kSilenceSeconds - 1);
  EXPECT_TRUE(RemoveDeadStaging(step.Parent(), "").empty());
  clock.Sleep(2);
  EXPECT_EQ(RemoveDeadStaging(step.Parent(), "").size(), 1);
  EXPECT_FALSE(step.store->Stat(staging.path));
}

}  // namespace
}  // namespace shardkeep
