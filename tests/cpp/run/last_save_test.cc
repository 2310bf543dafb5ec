#include "run/last_save.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cmath>
#include <thread>

#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

TEST(LastSave, TheSlowestProcessAndTheEarliestSignalDecide) {
  const auto decided = [](const SaveOutlook& first, const SaveOutlook& second) {
    std::array<std::string, 2> plans;
    RunJob(2, [&](Group group) {
      const LastSavePlan plan = PlanLastSave(group, group.rank() == 0 ? first : second);
      plans.at(group.rank()) = plan.both_fit ? "both" : (plan.newer_fits ? "newer" : "older");
    });
    EXPECT_EQ(plans[0], plans[1]);
    return plans[0];
  };
  EXPECT_EQ(decided({30, 10, 8}, {30, 10, 0}), "both");
  EXPECT_EQ(decided({30, 10, 8}, {20, 5, 0}), "newer");
  EXPECT_EQ(decided({30, 10, 8}, {30, 25, 8}), "older");
  EXPECT_EQ(decided({30, 10, 8}, {30, INFINITY, INFINITY}), "older");
}

TEST(LastSave, ASaveThatIsCancelledLeavesNothing) {
  const auto disk = MemoryStore::Create();
  std::atomic<bool> holds_writes = false;
  const std::thread::id own_thread = std::this_thread::get_id();
  FaultPlan plan;
  // The writing threads stand still until the save stops them.
  plan.on_pause = [&] {
    while (holds_writes && std::this_thread::get_id() != own_thread) Clock::System().Sleep(0.001);
  };
  const TestTree tree = RandomTree(0);
  Save save({FaultyStore::Create(disk, std::move(plan)), "step"}, tree.input(),
            {.background = true});
  holds_writes = true;
  save.Capture(tree.sources());
  *save.is_cancelled() = true;
  EXPECT_ERROR(save.Finish(), kCancelled, "given up");
  EXPECT_TRUE(disk->Walk("").empty());
}

}  // namespace
}  // namespace shardkeep
