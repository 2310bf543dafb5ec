// A copy of a run, with a power cut at each of its operations in turn.

#include "tools/copy/copy_run.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "support/faulty_store.h"
#include "support/job.h"
#include "support/memory_store.h"
#include "support/trees.h"
#include "tools/verify/verify.h"

namespace shardkeep {
namespace {

class CopySimulation : public testing::TestWithParam<StorageKind> {};

TEST_P(CopySimulation, ShowsOnlyWholeStepsAndGoesOn) {
  const CapturedLog quiet;
  const Location source{MemoryStore::Create(), "run"};
  std::vector<TestTree> trees;
  Manager trainer(source, {.incremental = true});
  for (int64_t step = 0; step < 2; ++step) {
    trees.push_back(RandomTree(step, {.leaves = 1, .max_elements = 50, .items = {"state"}}));
    trees.back().AddArray(PathOf({"state", "frozen"}), DType::kInt32, {2000});
    SaveStep(trainer, step, trees.back());
  }

  // By default every seventh operation, since a copy repeats the same few for each file.
  const int64_t stride = SimulationSeeds() > 1 ? 1 : 7;
  for (int64_t at = 0;; at += stride) {
    const auto disk = GetParam().Create();
    const auto faulty = FaultyStore::Create(disk, {Fault::kDie, at});
    size_t acknowledged = 0;
    try {
      acknowledged = CopyRun(source, {faulty, "archive/run"}, {}).copied.size();
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kStorage) << error.what();
    }
    SCOPED_TRACE(fmt::format("operation {}: {}", at, faulty->victim()));
    disk->PowerCut(at % 2 == 0 ? 0 : at);
    const Location copy{disk, "archive/run"};
    Manager reader(copy, {.read_only = true});
    ASSERT_GE(reader.Steps().size(), acknowledged);
    for (const int64_t step : reader.Steps())
      ASSERT_TRUE(SameTree(LoadTree(reader.Where(step)), trees[step]));

    CopyRun(source, copy, {});
    const Verification checked = Verify(copy, {});
    ASSERT_EQ(checked.steps.size(), trees.size());
    ASSERT_FALSE(checked.AnyStepNeedsAttention());
    if (!faulty->tripped()) break;
  }
}

INSTANTIATE_TEST_SUITE_P(, CopySimulation, testing::ValuesIn(StorageKinds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardkeep
