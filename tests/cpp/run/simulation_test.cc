// The real engine on a simulated disk, with a fault at every one of its operations in turn.
// SHARDKEEP_SIMULATION_SEEDS=N runs more trees and more ways for a power cut to fall.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <iostream>
#include <set>

#include "base/error.h"
#include "commit/destination_state.h"
#include "open/open.h"
#include "open/unfinished.h"
#include "run/manager.h"
#include "store/writer_id.h"
#include "support/faulty_store.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

enum class Work : uint8_t { kSave, kOverwrite, kNextStep, kRewind };

struct Scenario {
  std::string name;
  Work work;
  int processes = 1;
  bool has_directories = true;
  bool can_exchange = true;
  bool incremental = false;
  Renames renames = Renames::kFolders;
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

// One disk, from before the work to the restart after it.
class World {
 public:
  World(const Scenario& scenario, uint64_t seed) : scenario_(scenario) {
    const bool bucket = !scenario.has_directories;
    disk_ = MemoryStore::Create(
        {{.abilities = AbilitiesOf(bucket), .alignment = bucket ? 1U : 64U, .parallelism = 1},
         scenario.can_exchange,
         scenario.renames});
    RandomTreeOptions options{.leaves = 3, .max_elements = 50};
    if (is_run()) options.items = {"state"};
    for (uint64_t i = 0; i < 3; ++i) trees_.push_back(RandomTree(3 * seed + i, options));

    // Large enough that its file is worth sharing, whatever else is in it.
    for (size_t i = 0; scenario.incremental && i < trees_.size(); ++i) {
      trees_[i].AddArray(PathOf({"state", "frozen"}), DType::kInt32, {2000});
    }

    const Location place{disk_, kPath};
    if (scenario.work == Work::kOverwrite) SaveTree(place, trees_[0]);
    if (!is_run()) return;
    Manager manager(place, {.incremental = scenario.incremental});
    SaveStep(manager, 0, trees_[0]);
    if (scenario.work == Work::kRewind) SaveStep(manager, 1, trees_[1]);
  }

  std::shared_ptr<FaultyStore> Run(FaultPlan plan) {
    auto faulty = FaultyStore::Create(disk_, std::move(plan));
    const JobResult job = RunJob(scenario_.processes, [&](Group group) {
      DoWork({faulty, kPath}, std::move(group));
      ++acknowledged_;
    });
    for (const auto& error : job.errors) {
      if (error && error->code() != ErrorCode::kStorage && error->code() != ErrorCode::kPeer) {
        ADD_FAILURE() << "a storage fault was reported as something else: " << error->what();
      }
    }
    return faulty;
  }

  void PowerCut(uint64_t seed) { disk_->PowerCut(seed); }
  int acknowledged() const { return acknowledged_; }

  AssertionResult PromisesHold() const {
    try {
      return is_run() ? RunIsWhole() : CheckpointIsWhole();
    } catch (const Error& error) {
      return AssertionFailure() << error.what();
    }
  }

  // A failed save has removed its data, unless that has replaced the old checkpoint.
  AssertionResult LeftNoPartialFiles() const {
    std::set<std::string> saves;
    for (const FileInfo& file : disk_->Walk("")) {
      if (const auto id = WriterOfFile(file.name)) saves.emplace(*id);
    }
    const bool is_new = acknowledged_ > 0 || (scenario_.work == Work::kOverwrite &&
                                              SameTree(LoadTree({disk_, kPath}), trees_[1]));
    if (is_new || saves.size() == (scenario_.work == Work::kSave ? 0 : 1))
      return AssertionSuccess();
    return AssertionFailure() << "there are files of " << saves.size() << " saves";
  }

  // Whatever was left behind must not get in the way of the next save, which clears it away.
  AssertionResult WorkGoesOn() const {
    const Location place{disk_, kPath};
    const std::vector<FileInfo> left = disk_->Walk("");
    try {
      if (is_run()) {
        Manager manager(place, KeepingOne());
        SaveStep(manager, manager.Steps().back() + 1, trees_[2]);
      } else {
        SaveTree(place, trees_[2], {.overwrite = true});
      }
    } catch (const Error& error) {
      AssertionResult failure = AssertionFailure() << error.what();
      for (const FileInfo& file : left) failure << "\n" << file.name;
      return failure;
    }
    const Checkpoint last = OpenCheckpoint(place);
    for (const FileInfo& file : disk_->Walk("")) {
      const bool is_data = BaseName(ParentPath(file.name)) == "d";
      if (!file.name.starts_with(last.location.path + "/") ||
          (is_data && !BaseName(file.name).starts_with(last.id))) {
        return AssertionFailure() << file.name << " is left over";
      }
    }
    return SameTree(LoadTree(place), trees_[2]);
  }

 private:
  static constexpr const char* kPath = "jobs/a";

  bool is_run() const {
    return scenario_.work == Work::kNextStep || scenario_.work == Work::kRewind;
  }

  ManagerOptions KeepingOne() const {
    return {.retention = {.newest = 1}, .incremental = scenario_.incremental};
  }

  void DoWork(const Location& place, Group group) {
    if (!is_run()) {
      SaveTree(place, trees_[1], {.overwrite = scenario_.work == Work::kOverwrite},
               std::move(group));
      return;
    }
    // Keeping one step puts the removal of the old one under test too.
    Manager manager(place, KeepingOne(), std::move(group));
    scenario_.work == Work::kRewind ? manager.Rewind(0) : SaveStep(manager, 1, trees_[1]);
  }

  // A save that failed may have committed; one that any process saw succeed must have, in full.
  AssertionResult IsTheNewTree(const Location& place) const {
    if (const auto problems = OpenCheckpoint(place).problems;
        acknowledged_ > 0 && !problems.empty()) {
      return AssertionFailure() << problems[0].message;
    }
    const auto read = [&](std::string_view name) { return disk_->Get((place / name).path, kMiB); };
    if (acknowledged_ > 0 && read(kRecordName) != read(kRecordCopyName)) {
      return AssertionFailure() << "the record's copy differs";
    }
    return SameTree(LoadTree(place), trees_[1]);
  }

  AssertionResult CheckpointIsWhole() const {
    const Location place{disk_, kPath};
    if (acknowledged_ > 0) return IsTheNewTree(place);
    if (scenario_.work == Work::kOverwrite) {
      return SameTree(LoadTree(place), trees_[0]) ? AssertionSuccess() : IsTheNewTree(place);
    }
    const bool committed =
        disk_->Stat(JoinPath(kPath, "_SHARDKEEP")) && !HoldsUnfinishedSave(place);
    const bool appeared =
        disk_->RenamesIn("") == Renames::kFolders && disk_->Stat(kPath).has_value();
    return committed || appeared ? IsTheNewTree(place) : AssertionSuccess();
  }

  AssertionResult RunIsWhole() const {
    Manager reader({disk_, kPath}, {.read_only = true});
    const std::vector<int64_t> steps = reader.Steps();
    const bool rewinds = scenario_.work == Work::kRewind;
    if (steps.empty() || (rewinds && steps[0] != 0)) return AssertionFailure() << "a step is lost";
    if (acknowledged_ > 0 && steps.back() != (rewinds ? 0 : 1)) {
      return AssertionFailure() << "the latest step is " << steps.back();
    }
    for (const int64_t step : steps) {
      const Location place = reader.Find({StepChoice::Kind::kNumber, step});
      const AssertionResult whole =
          step == 1 && !rewinds ? IsTheNewTree(place) : SameTree(LoadTree(place), trees_[step]);
      if (!whole) return AssertionFailure() << "step " << step << ": " << whole.message();
    }
    return AssertionSuccess();
  }

  Scenario scenario_;
  std::shared_ptr<MemoryStore> disk_;
  std::vector<TestTree> trees_;
  std::atomic<int> acknowledged_ = 0;
};

class Simulation : public testing::TestWithParam<Scenario> {
 protected:
  // Strikes each operation in turn, and cuts the power afterwards if `cuts_power`.
  static void StrikeEverywhere(Fault fault, bool cuts_power) {
    const CapturedLog quiet;
    int64_t runs = 0;
    for (uint64_t seed = 0; seed < SimulationSeeds(); ++seed) {
      for (int64_t at = 0;; ++at, ++runs) {
        World world(GetParam(), seed);
        const auto store = world.Run({fault, at});
        SCOPED_TRACE(fmt::format("seed {}, operation {}: {}", seed, at, store->victim()));
        ASSERT_TRUE(world.acknowledged() == 0 || world.acknowledged() == GetParam().processes);
        // A bucket may yet take a record that it has refused, so the data stays for the next save.
        const bool may_arrive =
            !GetParam().has_directories && store->victim().ends_with("/_SHARDKEEP");
        if (!cuts_power && !may_arrive) {
          ASSERT_TRUE(world.LeftNoPartialFiles());
        }
        // Seed 0 drops all that is unsynced, and the others some of it.
        if (cuts_power) world.PowerCut((seed + at) % 3 == 0 ? 0 : 1000 * seed + at);
        ASSERT_TRUE(world.PromisesHold());
        ASSERT_TRUE(world.WorkGoesOn());
        if (store->tripped()) continue;
        ASSERT_GT(world.acknowledged(), 0);
        break;
      }
    }
    std::cout << "faults injected: " << runs << "\n";
  }
};

TEST_P(Simulation, PowerCut) { StrikeEverywhere(Fault::kDie, true); }
TEST_P(Simulation, IoError) { StrikeEverywhere(Fault::kFailBefore, true); }
TEST_P(Simulation, IoErrorAfterTakingEffect) { StrikeEverywhere(Fault::kFailAfter, true); }
TEST_P(Simulation, FullDisk) { StrikeEverywhere(Fault::kNoSpace, false); }

INSTANTIATE_TEST_SUITE_P(
    , Simulation,
    testing::Values(Scenario{"Save", Work::kSave, 3}, Scenario{"Overwrite", Work::kOverwrite, 2},
                    Scenario{"OverwriteInPlace", Work::kOverwrite, 2, true, false},
                    Scenario{"NextStep", Work::kNextStep, 3}, Scenario{"Rewind", Work::kRewind, 2},
                    Scenario{"SaveToBucket", Work::kSave, 2, false},
                    Scenario{"OverwriteInBucket", Work::kOverwrite, 2, false},
                    Scenario{"NextStepInBucket", Work::kNextStep, 2, false},
                    Scenario{"NextStepWithoutFolderRenames", Work::kNextStep, 2, true, false, false,
                             Renames::kFiles},
                    Scenario{"SaveWithoutRenames", Work::kSave, 1, true, false, false,
                             Renames::kNothing},
                    Scenario{"OverwriteWithoutRenames", Work::kOverwrite, 1, true, false, false,
                             Renames::kNothing},
                    Scenario{"NextStepWithoutRenames", Work::kNextStep, 1, true, false, false,
                             Renames::kNothing},
                    Scenario{"IncrementalStep", Work::kNextStep, 1, true, true, true},
                    Scenario{"IncrementalStepInBucket", Work::kNextStep, 2, false, true, true}),
    testing::PrintToStringParamName());

TEST(SimulationItself, HasIncrementalStepsThatShareAFile) {
  const CapturedLog quiet;
  for (int64_t at = 0;; ++at) {
    const auto store = World({"", Work::kNextStep, 1, true, true, true}, 0).Run({Fault::kDie, at});
    ASSERT_TRUE(store->tripped());
    if (store->victim().starts_with("Link ") && store->victim().ends_with("-0-0")) return;
  }
}

// The syncs of a scenario that can be left out, one at a time, with no broken promise. The power is
// cut at the end, in several ways, or with `cuts_early` at each later operation too.
std::vector<std::string> UnneededSyncs(const Scenario& scenario, int64_t most_syncs,
                                       bool cuts_early) {
  constexpr int kWays = 12;
  const CapturedLog quiet;
  std::vector<std::string> unneeded;
  for (int64_t sync = 0; sync < most_syncs; ++sync) {
    bool is_needed = false;
    std::string victim;
    for (int64_t attempt = 0; !is_needed; ++attempt) {
      int64_t operations = 0;
      FaultPlan plan{Fault::kSkipSync, sync};
      if (cuts_early) {
        plan.on_pause = [&] {
          if (operations++ >= attempt) Fail(ErrorCode::kStorage, "there is no power");
        };
      }
      World world(scenario, 0);
      const auto store = world.Run(std::move(plan));
      if (world.acknowledged() > 0 && !store->tripped()) return unneeded;
      victim = store->victim();
      if (const size_t mark = victim.find(kTemporaryMark); mark != std::string::npos) {
        victim.replace(mark, kTemporaryMark.size() + 1 + kWriterIdDigits, ".staging");
      }
      world.PowerCut(cuts_early ? 0 : attempt);
      is_needed = !world.PromisesHold();
      if (cuts_early ? operations < attempt : attempt == kWays) break;
    }
    if (!is_needed) unneeded.push_back(victim);
  }
  return unneeded;
}

// These show that the simulation can fail, and that each sync is needed by some save.
TEST(SimulationItself, NoticesASyncThatIsLeftOutOfAFirstSave) {
  // Process 0 syncs its data folder as every process does, and again once it has added an index
  // file.
  EXPECT_THAT(UnneededSyncs({"", Work::kSave}, INT64_MAX, /*cuts_early=*/false),
              testing::ElementsAre("SyncDirectory jobs/a.staging/d"));
}

TEST(SimulationItself, NoticesASyncThatIsLeftOutOfAStep) {
  // The folders above the run are durable already. The run itself is synced after the commit, and
  // again after the old step has been renamed; one of these does for both here. A notice of
  // deletion, like a claim, means nothing after a power cut.
  EXPECT_THAT(UnneededSyncs({"", Work::kNextStep}, INT64_MAX, /*cuts_early=*/false),
              testing::ElementsAre("SyncDirectory jobs/a/1.staging/state/d",
                                   "SyncDirectory jobs/a/1.staging/state", "SyncDirectory jobs/a",
                                   "SyncDirectory jobs", "SyncDirectory ",
                                   testing::HasSubstr(".shardkeep-deleting")));
}

TEST(SimulationItself, NoticesThatTheDataFoldersOfAStepInPlaceAreNotSynced) {
  // The first four are of the claim, the data file and those two folders. Nothing rests on a claim
  // after a power cut, which has ended its writer.
  const Scenario in_place{"", Work::kNextStep, 1, true, false, false, Renames::kFiles};
  EXPECT_THAT(UnneededSyncs(in_place, 4, /*cuts_early=*/true),
              testing::ElementsAre(testing::HasSubstr(std::string(kClaimPrefix))));
}

}  // namespace
}  // namespace shardkeep
