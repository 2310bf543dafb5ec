#include <gtest/gtest.h>

#include "open/open.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"
#include "support/trees.h"
#include "tools/convert/average.h"

namespace shardkeep {
namespace {

// Flat, and widest first, so that it comes back from safetensors as it is.
TestTree Model(uint64_t seed) {
  TestTree tree;
  for (const char* name : {"a.w", "b.w", "c"})
    tree.AddArray({Key(name)}, DType::kInt32, {5, 7}, ++seed);
  return tree;
}

struct Overwrite {
  bool is_bucket = false;
  std::optional<uint64_t> old_shard_bytes;
  std::optional<uint64_t> new_shard_bytes;
};

// Returns whether the fault struck.
bool CheckOverwrite(const Overwrite& change, const FaultPlan& plan) {
  const Location sources{MemoryStore::Create(), ""};
  SaveTree(sources / "old", Model(0));
  SaveTree(sources / "new", Model(10));
  const auto disk = MemoryStore::Create({.traits = {.abilities = AbilitiesOf(change.is_bucket)}});
  const Location model{disk, "out/m.safetensors"};
  Convert(sources / "old", model, {.max_shard_bytes = change.old_shard_bytes});

  const auto faulty = FaultyStore::Create(disk, plan);
  const ConvertOptions options{.max_shard_bytes = change.new_shard_bytes, .overwrite = true};
  const bool failed = ErrorOf([&] {
                        Convert(sources / "new", {faulty, model.path}, options);
                      }).has_value();
  SCOPED_TRACE(faulty->victim());
  disk->PowerCut(plan.at % 3);

  const bool swaps_shards = !change.is_bucket && change.old_shard_bytes &&
                            change.old_shard_bytes == change.new_shard_bytes;
  if (const std::optional<Error> error = ErrorOf([&] { OpenCheckpoint(model); })) {
    EXPECT_TRUE(failed && swaps_shards && error->code() == ErrorCode::kNotFound) << error->what();
  } else if (const TestTree found = LoadTree(model); found.elements != Model(10).elements) {
    EXPECT_TRUE(failed);
    EXPECT_EQ(found.elements, Model(0).elements);
  }
  return faulty->tripped();
}

TEST(Export, AFaultAtAnyPointLeavesTheOldModelOrTheNewAndNeverAMix) {
  const std::optional<uint64_t> single;
  for (const bool is_bucket : {false, true}) {
    for (const Overwrite& change : std::vector<Overwrite>{{is_bucket, single, single},
                                                          {is_bucket, single, 1},
                                                          {is_bucket, 1, single},
                                                          {is_bucket, 1, 1},
                                                          {is_bucket, 1, kMiB}}) {
      for (const Fault fault : {Fault::kDie, Fault::kFailAfter}) {
        int64_t at = 0;
        while (CheckOverwrite(change, {fault, at})) ++at;
        EXPECT_GT(at, 5);
      }
    }
  }
}

TEST(Average, OfOneCheckpointWithItselfIsThatCheckpoint) {
  TestTree tree;
  for (const DType dtype : {DType::kFloat8E4m3fn, DType::kBfloat16, DType::kFloat32,
                            DType::kFloat64, DType::kComplex128, DType::kInt8}) {
    tree.AddArray(PathOf({"params", std::string(NameOf(dtype))}), dtype, {3, 1001});
    // With the top bit of each exponent clear, no value is a NaN.
    for (char& byte : tree.elements.back()) byte = static_cast<char>(byte & 0xbf);
  }
  const Location disk{MemoryStore::Create(), ""};
  SaveTree(disk / "a", tree);
  AverageOptions options{.weights = {0.1, 3, 7}};
  options.selection = {.select = {"p*"}, .rename = {{"params", "params"}}};
  Average({disk / "a", disk / "a", disk / "a"}, disk / "mean", options);
  EXPECT_TRUE(SameTree(LoadTree(disk / "mean"), tree));
}

}  // namespace
}  // namespace shardkeep
