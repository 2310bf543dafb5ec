// The real engine with two writers and a reader on one simulated store, in orders that seeds pick.
// SHARDKEEP_SIMULATION_SEEDS=N tries N times as many.

#include "support/interleaving.h"

#include <gtest/gtest.h>

#include <atomic>
#include <iostream>

#include "base/error.h"
#include "commit/commit.h"
#include "commit/lease.h"
#include "load/load.h"
#include "run/removal.h"
#include "support/errors.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"
#include "tools/convert/convert.h"

namespace shardkeep {
namespace {

// Trees that all differ, and the promises that were broken in one interleaving of their writers.
class Race {
 public:
  Race(const StorageKind& kind, uint64_t seed)
      : disk_(kind.Create()), random_(seed), hosts_(disk_, seed) {}

  const std::string& violations() const { return violations_; }

  // Two hosts save to one name, each with either protocol, and one of them twice.
  void OfSaves() {
    MakeTrees({});
    const std::string path = "jobs/a";
    const uint64_t start = random_() % 4;
    if (start == 0) MakeDirectories({disk_, path});
    if (start >= 2) Save({disk_, path}, 0, /*overwrite=*/false);
    const bool overwrite = start >= 2 || random_() % 4 != 0;
    for (const std::vector<int>& versions : {std::vector{1}, std::vector{2, 3}}) {
      AddWriter([=, this](const auto& store) {
        for (const int version : versions) Save({store, path}, version, overwrite);
      });
    }
    AddMistakenSweeper([=](const auto& store, const Sweep& sweep) {
      RemoveDeadStaging({store, "jobs"}, "", sweep);
      RemoveDeadSaves({store, path}, store->Walk(path), sweep);
    });
    AddReader(path);
    RunAndCheck(path);
    if (!overwrite && acknowledged_ > 1) Note("two saves without `overwrite` both succeeded");
  }

  // Two jobs overlap in one run, and each keeps one step, while a third resumes from it.
  void OfSteps() {
    MakeTrees({"state"});
    const std::string path = "run";
    const ManagerOptions keeping_one{.retention = {.newest = 1}};
    Manager first({disk_, path}, {});
    SaveStep(first, 0, trees_[0]);
    acknowledged_ = 1;
    is_run_ = true;
    for (int job = 0; job < 2; ++job) {
      AddWriter([=, this, last = 1 + static_cast<int>(random_() % 3)](const auto& store) {
        Manager manager({store, path}, keeping_one);
        for (int step = 1; step <= last; ++step) {
          Write([&] {
            SaveStep(manager, step, trees_[step]);
            newest_ = std::max<int>(newest_, step);
          });
        }
      });
    }
    AddMistakenSweeper([=](const auto& store, const Sweep& sweep) {
      RemoveLeftovers({store, path}, sweep);
    });
    AddReader(path);
    hosts_.Add([=, this](const auto& store) { Expect("resume", [&] { Resume({store, path}); }); });
    RunAndCheck(path);
    Expect("a listed step", [&] {
      Manager reader({disk_, path}, {.read_only = true});
      for (const int64_t step : reader.Steps()) {
        if (VersionOf(LoadTree(reader.Find({StepChoice::Kind::kNumber, step}))) != step)
          Note("a step holds another's tree");
      }
    });
  }

  // Two hosts export to one name, where a third may have been killed in the middle of doing so.
  void OfExports() {
    const Location sources{MemoryStore::Create(), ""};
    for (int version = 0; version < 4; ++version) {
      TestTree& tree = trees_.emplace_back();
      for (const char* name : {"a", "b", "c"}) {
        tree.AddArray({Key(name)}, DType::kInt32, {5}, 10 * version + tree.elements.size());
      }
      SaveTree(sources / std::to_string(version), tree);
    }
    const std::string path = "out/m.safetensors";
    const bool overwrite = random_() % 3 != 0;
    const auto exporter = [&](int version) {
      ConvertOptions options{.overwrite = overwrite};
      if (random_() % 4 != 0) options.max_shard_bytes = 1;
      return [=, this](const std::shared_ptr<Store>& store) {
        Write([&] { Convert(sources / std::to_string(version), {store, path}, options); });
      };
    };
    is_model_ = may_fail_ = true;
    if (overwrite && random_() % 2 == 0) exporter(0)(disk_);
    exporter(1)(FaultyStore::Create(disk_, {Fault::kDie, static_cast<int64_t>(random_() % 60)}));
    // A mount with neither renames nor links takes a file by a copy, which a kill cuts short.
    if (const std::optional<Error> error = ErrorOf([&] { OpenCheckpoint({disk_, path}); })) {
      began_damaged_ = error->code() == ErrorCode::kCorrupt &&
                       disk_->abilities().keeps_directories &&
                       disk_->RenamesIn("") == Renames::kNothing;
    }
    may_fail_ = false;
    acknowledged_ = 0;
    for (const int version : {2, 3}) hosts_.Add(exporter(version));
    // As a third writer does that has waited too long for the lease.
    AddMistakenSweeper([=](const auto& store, const Sweep& /*sweep*/) {
      const Location lease = LeaseLocation({store, path});
      for (const FileInfo& holder : store->List(lease.path, "")) {
        RemoveStaging(StagingLocation({store, path}, holder.name));
        store->Remove((lease / holder.name).path);
      }
    });
    AddReader(path);
    RunAndCheck(path);
    if (!overwrite && acknowledged_ > 1) Note("two exports without `overwrite` both succeeded");
  }

 private:
  void MakeTrees(const std::vector<std::string>& items) {
    for (uint64_t i = 0; i < 4; ++i) {
      trees_.push_back(RandomTree(i, {.leaves = 2, .max_elements = 20, .items = items}));
    }
  }

  void Note(const std::string& violation) {
    const std::lock_guard lock(mutex_);
    violations_ += violation + "\n";
  }

  void Expect(std::string_view what, const std::function<void()>& action) {
    if (const auto error = ErrorOf(action)) Note(fmt::format("{}: {}", what, error->what()));
  }

  // A writer may lose a race, and must say so. Another job may delete a step as it is being saved.
  void Write(const std::function<void()>& action) {
    const std::optional<Error> error = ErrorOf(action);
    if (!error) {
      ++acknowledged_;
    } else if (error->code() != ErrorCode::kExists &&
               !((may_fail_ || is_run_) && error->code() == ErrorCode::kStorage)) {
      Note(fmt::format("a writer: {}", error->what()));
    }
  }

  void Save(const Location& place, int version, bool overwrite) {
    Write([&] { SaveTree(place, trees_[version], {.overwrite = overwrite}); });
  }

  // One writer in eight is killed.
  void AddWriter(const Interleaving::Program& program) {
    FaultPlan plan;
    if (random_() % 8 == 0) plan = {Fault::kDie, static_cast<int64_t>(random_() % 100)};
    may_fail_ |= plan.fault != Fault::kNone;
    hosts_.Add(
        [=, this](const auto& store) {
          const std::optional<Error> error = ErrorOf([&] { program(store); });
          if (error && plan.fault == Fault::kNone) Note(error->what());
        },
        {.can_exchange = random_() % 2 == 0}, plan);
  }

  // In one race of four, a host takes every writer for dead, again and again. Where nothing can be
  // renamed, no writer can be stopped for certain, and safety rests on the hour of silence.
  void AddMistakenSweeper(
      const std::function<void(const std::shared_ptr<Store>&, const Sweep&)>& sweep) {
    if (random_() % 4 != 0 || disk_->RenamesIn("") == Renames::kNothing) return;
    may_fail_ = true;
    hosts_.Add([=](const auto& store) {
      for (int i = 0; i < 8; ++i) ErrorOf([&] { sweep(store, {.takes_all_for_dead = true}); });
    });
  }

  int VersionOf(const TestTree& tree) {
    for (int version = 0; version < std::ssize(trees_); ++version) {
      if (tree.elements == trees_[version].elements) return version;
    }
    Note("what was read is a mixture");
    return -1;
  }

  void AddReader(const std::string& path) {
    hosts_.Add([=, this](const auto& store) {
      for (int i = 0; i < 3; ++i) {
        const bool must_find = acknowledged_ > 0 && !is_model_;
        const int oldest = newest_;
        TestTree tree;
        const std::optional<Error> error = ErrorOf([&] {
          ReadCheckpoint({store, path}, [&](const Checkpoint& found) { tree = ReadTree(found); });
        });
        if (!error && std::max(VersionOf(tree), 0) < oldest)
          Note("a reader went back to an older step");
        if (error && began_damaged_ && error->code() == ErrorCode::kCorrupt) continue;
        if (error && (must_find || error->code() != ErrorCode::kNotFound)) {
          Note(fmt::format("a reader: {}", error->what()));
        }
      }
    });
  }

  void Resume(const Location& run) {
    const int oldest = newest_;
    Manager manager(run, {.read_only = true});
    const std::optional<int64_t> step = manager.Resume([&](const Location& place) {
      const std::optional<Error> error = ErrorOf([&] { VersionOf(LoadTree(place)); });
      return error ? std::optional<std::string>(error->what()) : std::nullopt;
    });
    if (step < oldest) Note("resume started afresh, or from an older step");
  }

  void RunAndCheck(const std::string& path) {
    hosts_.Run();
    disk_->PowerCut(random_() % 2 == 0 ? 0 : random_());
    if (acknowledged_ == 0) return;
    Expect("in the end", [&] {
      // An export that is stopped while its shards replace those of the same names leaves no index.
      if (is_model_ && may_fail_ && !disk_->Stat(path) && !disk_->Stat(path + ".index.json"))
        return;
      const Checkpoint last = OpenCheckpoint({disk_, path});
      if (VersionOf(ReadTree(last)) < newest_) Note("the newest step is lost");
      if (!may_fail_ && !last.problems.empty()) Note("in the end: " + last.problems[0].message);
    });
  }

  std::shared_ptr<MemoryStore> disk_;
  std::mt19937_64 random_;
  Interleaving hosts_;
  std::vector<TestTree> trees_;
  bool is_model_ = false;
  bool is_run_ = false;
  bool began_damaged_ = false;
  bool may_fail_ = false;  // Some writer is killed, or taken for dead.
  std::atomic<int> acknowledged_ = 0;
  std::atomic<int> newest_ = 0;  // Of the acknowledged steps.
  std::mutex mutex_;
  std::string violations_;
};

class InterleavingSimulation : public testing::TestWithParam<StorageKind> {
 protected:
  static void TrySeeds(void (Race::*scenario)()) {
    const CapturedLog quiet;
    const uint64_t seeds = 40 * SimulationSeeds();
    uint64_t failed = 0;
    for (uint64_t seed = 0; seed < seeds; ++seed) {
      Race race(GetParam(), seed);
      (race.*scenario)();
      EXPECT_EQ(race.violations(), "") << "seed " << seed;
      failed += race.violations().empty() ? 0 : 1;
    }
    std::cout << failed << " of " << seeds << " interleavings break a promise\n";
  }
};

TEST_P(InterleavingSimulation, Saves) { TrySeeds(&Race::OfSaves); }
TEST_P(InterleavingSimulation, Steps) { TrySeeds(&Race::OfSteps); }
TEST_P(InterleavingSimulation, Exports) { TrySeeds(&Race::OfExports); }

INSTANTIATE_TEST_SUITE_P(, InterleavingSimulation, testing::ValuesIn(StorageKinds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardkeep
