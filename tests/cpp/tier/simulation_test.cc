// The real local tier on simulated hosts, with a fault at every operation of a save in turn, and
// then the loss of a host. SHARDKEEP_SIMULATION_SEEDS=N tries each with more faults and losses.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <iostream>
#include <set>
#include <thread>

#include "base/error.h"
#include "run/manager.h"
#include "support/faulty_store.h"
#include "support/job.h"
#include "support/memory_network.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// Local steps are the multiples of 10, and durable ones those of 30.
class Cluster {
 public:
  static constexpr int kHosts = 3;
  using Loop = std::function<void(Manager&, int rank)>;

  Cluster() {
    for (int host = 0; host < kHosts; ++host) disks.push_back(NewDisk());
  }

  static TestTree TreeAt(int64_t step) {
    TestTree tree;
    tree.contents.has_items = true;
    for (const char* name : {"a", "b", "c"}) {
      tree.AddArray(PathOf({"state", name}), DType::kInt32, {20}, step + *name);
    }
    return tree;
  }

  // Whether it has started a save.
  static bool Save(Manager& manager, int64_t step, bool force = false) {
    const TestTree tree = TreeAt(step);
    const auto capture = [&](const Location& destination, Group group) {
      SaveInput input = tree.input();
      input.mirror = manager.Mirror();
      auto save = std::make_shared<shardkeep::Save>(
          destination, std::move(input), SaveOptions{.background = true}, std::move(group));
      save->Capture(tree.sources());
      return save;
    };
    return manager.StartSave(step, manager.Check(step, force), capture) != nullptr;
  }

  // Throws if what it has loaded is not exactly one step.
  static int64_t Resume(Manager& manager) {
    TestTree loaded;
    const std::optional<int64_t> step =
        manager.Resume([&](const Location& place) -> std::optional<std::string> {
          try {
            loaded = LoadTree(place);
            return std::nullopt;
          } catch (const Error& error) {
            if (error.code() != ErrorCode::kCorrupt) throw;
            return error.what();
          }
        });
    if (step && !SameTree(loaded, TreeAt(*step))) Fail(ErrorCode::kMismatch, "a mixed step");
    return step.value_or(-1);
  }

  // `hosts` has the host of each rank.
  JobResult Run(const std::vector<int>& hosts, const Loop& loop) {
    const auto network = MemoryNetwork([this](const PeerRequest& /*request*/) { Tick(kNetwork); });
    const auto run = FaultyStore::Create(durable, {.on_pause = [this] { Tick(kDurable); }});
    return RunJob(static_cast<int>(hosts.size()), [&](Group group) {
      const int rank = group.rank();
      const int host = hosts[rank];
      const auto disk = FaultyStore::Create(disks[host], {.on_pause = [this, host] { Tick(host); }},
                                            {fmt::format("host{}", host)});
      const LocalOptions local{{disk, "local"}, 10, std::nullopt, rate, network, longest_wait_s};
      Manager manager({run, "run"}, {.every_steps = 30, .local = local}, std::move(group));
      try {
        loop(manager, rank);
        manager.Close();
      } catch (const Error& error) {
        manager.Abandon(error.what());
        throw;
      }
    });
  }

  // The step that a new job on `hosts` resumes from, on all its processes.
  int64_t Resumed(const std::vector<int>& hosts) {
    std::vector<int64_t> steps(hosts.size());
    ExpectSuccess(Run(hosts, [&](Manager& manager, int rank) { steps[rank] = Resume(manager); }));
    EXPECT_THAT(steps, testing::Each(steps[0]));
    return steps[0];
  }

  static void ExpectSuccess(const JobResult& job) {
    for (const auto& error : job.errors) EXPECT_FALSE(error) << error->what();
  }

  int MostStepsOnAHost() const {
    int most = 0;
    for (const auto& disk : disks) {
      std::set<std::string> saves;
      for (const FileInfo& file : disk->Walk("")) {
        const bool is_data = IsOurDataFileName(BaseName(file.name));
        if (is_data) saves.emplace(BaseName(file.name).substr(0, kWriterIdDigits));
      }
      most = std::max(most, static_cast<int>(saves.size()));
    }
    return most;
  }

  static std::shared_ptr<MemoryStore> NewDisk() {
    return MemoryStore::Create({{.alignment = 64, .parallelism = 1}});
  }

  // Where an operation happens, besides the hosts.
  static constexpr int kNetwork = kHosts;
  static constexpr int kDurable = kHosts + 1;

  std::vector<std::shared_ptr<MemoryStore>> disks;
  std::shared_ptr<MemoryStore> durable = NewDisk();
  std::function<void(int place)> before_operation;  // May throw.
  double rate = 1e12;
  double longest_wait_s = 600;

 private:
  void Tick(int place) const {
    if (before_operation) before_operation(place);
  }
};

[[noreturn]] void FailAt(int place) {
  Fail(place == Cluster::kNetwork ? ErrorCode::kPeer : ErrorCode::kStorage, "an injected fault");
}

enum class Mishap : uint8_t {
  kKill,        // The job dies, and the hosts lose power.
  kOneFailure,  // One operation of a host or of the network fails.
  kBreakdown,   // So do all later ones of that host, or of the network.
};

struct TierScenario {
  std::string name;
  Mishap mishap;
  int64_t step;  // The one that is struck. The one before it is saved first.
};

void PrintTo(const TierScenario& scenario, std::ostream* out) { *out << scenario.name; }

class TierSimulation : public testing::TestWithParam<TierScenario> {
 protected:
  // Returns whether the save had that many operations.
  static bool Strike(int64_t at, uint64_t seed) {
    const Mishap mishap = GetParam().mishap;
    const int64_t step = GetParam().step;
    Cluster cluster;
    std::atomic<bool> is_armed = false;
    std::atomic<int64_t> operations = 0;
    std::atomic<int> victim = -1;
    std::atomic<bool> is_safe = false;
    cluster.before_operation = [&](int place) {
      if (!is_armed || (place == Cluster::kDurable && mishap != Mishap::kKill)) return;
      if (operations++ == at) {
        victim = place;
        FailAt(place);
      }
      if (mishap == Mishap::kKill ? victim >= 0 : mishap == Mishap::kBreakdown && victim == place) {
        FailAt(place);
      }
    };
    const JobResult job = cluster.Run({0, 1, 2}, [&](Manager& manager, int /*rank*/) {
      Cluster::Save(manager, step - 10);
      manager.Wait();
      manager.LocalSteps();  // For all processes to have got this far.
      is_armed = true;
      Cluster::Save(manager, step);
      manager.Wait();
      if (victim < 0) is_safe = true;
    });
    cluster.before_operation = nullptr;
    if (mishap != Mishap::kKill) Cluster::ExpectSuccess(job);
    EXPECT_LE(cluster.MostStepsOnAHost(), 2);

    // Each host is lost in turn, or none. The others come back in another order, with or without
    // it.
    const uint64_t choice = at + seed;
    for (const auto& disk : cluster.disks) disk->PowerCut(choice % 5 == 0 ? 0 : 1000 * seed + at);
    cluster.durable->PowerCut();
    std::vector<int> hosts = {2, 0, 1};
    if (const int lost = static_cast<int>(choice % 4); lost < Cluster::kHosts) {
      cluster.disks[lost] = Cluster::NewDisk();
      if (choice / 4 % 2 == 0) std::erase(hosts, lost);
    }
    EXPECT_THAT(cluster.Resumed(hosts), testing::AnyOf(step, is_safe ? step : step - 10));
    return victim >= 0;
  }
};

TEST_P(TierSimulation, NeverLosesASafeStepNorMixesTwo) {
  const CapturedLog quiet;
  int64_t runs = 0;
  for (uint64_t seed = 0; seed < SimulationSeeds(); ++seed) {
    for (int64_t at = 0; !HasFailure(); ++at, ++runs) {
      SCOPED_TRACE(fmt::format("seed {}, operation {}", seed, at));
      if (!Strike(at, seed)) break;
    }
  }
  EXPECT_GT(runs, 100);
  std::cout << "faults injected: " << runs << "\n";
}

INSTANTIATE_TEST_SUITE_P(
    , TierSimulation,
    testing::Values(TierScenario{"KillInLocalStep", Mishap::kKill, 20},
                    TierScenario{"KillInStepOfBoth", Mishap::kKill, 30},
                    TierScenario{"FailureInLocalStep", Mishap::kOneFailure, 20},
                    TierScenario{"BreakdownInStepOfBoth", Mishap::kBreakdown, 30}),
    testing::PrintToStringParamName());

TEST(LocalTier, KeepsTheLastCopiedStepThroughAPartition) {
  const CapturedLog log;
  Cluster cluster;
  std::atomic<bool> is_parted = false;
  cluster.before_operation = [&](int place) {
    if (is_parted && place == Cluster::kNetwork) FailAt(place);
  };
  Cluster::ExpectSuccess(cluster.Run({0, 1, 2}, [&](Manager& manager, int /*rank*/) {
    for (const int64_t step : {10, 20}) {
      Cluster::Save(manager, step);
      manager.Wait();
      is_parted = true;
    }
  }));
  is_parted = false;
  EXPECT_THAT(log.text(), testing::HasSubstr("local step 20 is not copied"));
  cluster.disks[1] = Cluster::NewDisk();
  EXPECT_EQ(cluster.Resumed({0, 2}), 10);
  EXPECT_THAT(log.text(), testing::HasSubstr("no host here has what process 1 saved"));
}

TEST(LocalTier, DoesNotWaitForASlowDurableSave) {
  const CapturedLog quiet;
  Cluster cluster;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<bool> is_stuck = false;
  std::atomic<std::thread::id> loop;
  cluster.before_operation = [&](int place) {
    const bool is_background = std::this_thread::get_id() != loop;
    if (place == Cluster::kDurable && is_stuck && is_background) released.wait();
  };
  Cluster::ExpectSuccess(cluster.Run({0}, [&](Manager& manager, int /*rank*/) {
    loop = std::this_thread::get_id();
    Cluster::Save(manager, 20);
    manager.Wait();
    is_stuck = true;
    for (const int64_t step : {30, 40, 50}) EXPECT_TRUE(Cluster::Save(manager, step));
    manager.LocalWork()->WaitUntilDone();
    EXPECT_EQ(cluster.MostStepsOnAHost(), 1);
    release.set_value();
  }));
  EXPECT_EQ(cluster.Resumed({0}), 50);
}

TEST(LocalTier, LeavesAStepOutWhileTheRateHoldsTheLastOneBack) {
  const CapturedLog log;
  Cluster cluster;
  cluster.rate = 0.001;
  cluster.longest_wait_s = 0.05;
  Cluster::ExpectSuccess(cluster.Run({0, 1}, [&](Manager& manager, int /*rank*/) {
    EXPECT_TRUE(Cluster::Save(manager, 10));
    EXPECT_FALSE(Cluster::Save(manager, 20));
    EXPECT_TRUE(Cluster::Save(manager, 21, /*force=*/true));
    manager.Finish();  // It does not wait for the copies.
  }));
  EXPECT_THAT(log.text(), testing::HasSubstr("local step 20 is left out"));
  EXPECT_EQ(cluster.MostStepsOnAHost(), 0);
}

}  // namespace
}  // namespace shardkeep
