// An evaluator beside a trainer that keeps one step, in orders that a seed picks.

#include "run/follower.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "support/interleaving.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

TEST(FollowerSimulation, NeverLosesTheStepThatItHolds) {
  constexpr int64_t kLastStep = 3;
  const CapturedLog quiet;
  const TestTree tree = RandomTree(0, {.leaves = 1, .max_elements = 50, .items = {"state"}});
  const std::vector<StorageKind> kinds = StorageKinds();
  for (uint64_t seed = 0; seed < 30 * SimulationSeeds(); ++seed) {
    const auto disk = kinds[seed % kinds.size()].Create();
    std::string violations;
    int64_t last_seen = -1;
    Interleaving hosts(disk, seed);
    hosts.Add(
        [&](const std::shared_ptr<Store>& store) {
          Manager trainer({store, "run"}, {.retention = {.newest = 1}});
          for (int64_t step = 0; step <= kLastStep; ++step) SaveStep(trainer, step, tree);
          trainer.Finish();
        },
        {"trainer"});
    hosts.Add(
        [&](const std::shared_ptr<Store>& store) {
          try {
            RunFollower follower({{store, "run"}, {}}, /*after=*/-1, {});
            while (const std::optional<int64_t> step = follower.Next(INFINITY)) {
              const TestTree loaded = LoadTree({store, fmt::format("run/{}", last_seen = *step)});
              if (!SameTree(loaded, tree)) violations += "a step differs\n";
            }
          } catch (const Error& error) {
            violations += error.what();
          }
        },
        {"evaluator"});
    hosts.Run();
    ASSERT_EQ(violations, "") << "seed " << seed;
    ASSERT_EQ(last_seen, kLastStep) << "seed " << seed;
  }
}

}  // namespace
}  // namespace shardkeep
