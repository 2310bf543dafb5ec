#include "tree/match.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

using Matches = std::vector<std::optional<size_t>>;

Leaf ArrayAt(Path path, DType dtype = DType::kFloat32, Dims shape = {2}) {
  return {.path = std::move(path),
          .kind = LeafKind::kArray,
          .array = {{.dtype = dtype, .shape = std::move(shape)}}};
}

Leaf Named(const std::vector<std::string>& keys) { return ArrayAt(PathOf(keys)); }

Leaf OfProcess(int rank) {
  return ArrayAt(
      {Key("position"), Key(std::to_string(rank), KeyType::kIndex, {ContainerKind::kPerProcess})});
}

Matches Match(std::vector<Leaf> stored, const std::vector<Leaf>& wanted,
              const MatchOptions& options = {}, std::string sole_item = "") {
  Checkpoint checkpoint;
  checkpoint.location = {MemoryStore::Create(), "tree"};
  checkpoint.leaves = std::move(stored);
  checkpoint.sole_item = std::move(sole_item);
  std::vector<Target> targets;
  targets.reserve(wanted.size());
  for (const Leaf& leaf : wanted) targets.push_back({leaf});
  return MatchTargets(checkpoint, targets, options);
}

TEST(MatchTargets, GoesByPathAndNotByPositionOrName) {
  const Leaf text = Named({"1"});
  const Leaf number = ArrayAt({Key("1", KeyType::kInteger)});
  EXPECT_EQ(Match({Named({"a.b"}), Named({"a", "b"}), text, number},
                  {number, Named({"a", "b"}), text, Named({"a.b"})}),
            (Matches{3, 1, 2, 0}));
  EXPECT_EQ(Match({text}, {number}), Matches{0});
}

TEST(MatchTargets, LeavesWithoutDataNeedNoPartner) {
  const Leaf none{.path = PathOf({"a"}), .kind = LeafKind::kNone};
  const Leaf function{.path = PathOf({"b"}), .kind = LeafKind::kStatic};
  EXPECT_EQ(Match({none}, {function}), Matches{std::nullopt});
  EXPECT_ERROR(Match({none}, {Named({"a"})}), kMismatch, "only in the target");
}

TEST(MatchTargets, CastsStayWithinAClassAndShapesNeverChange) {
  EXPECT_EQ(Match({ArrayAt({})}, {ArrayAt({}, DType::kBfloat16)}), Matches{0});
  EXPECT_ERROR(Match({ArrayAt({})}, {ArrayAt({}, DType::kInt32)}), kMismatch, "int32 (2,)");
  EXPECT_ERROR(Match({ArrayAt({})}, {ArrayAt({}, DType::kFloat32, {1, 2})}, {true, true}),
               kMismatch, "float32 (2,) in the checkpoint, float32 (1, 2) in the target");
}

TEST(MatchTargets, MissingAndExtraAreSeparateChoices) {
  const std::vector<Leaf> stored = {Named({"kernel"}), Named({"bias"})};
  const std::vector<Leaf> wanted = {Named({"bias"}), Named({"kernal"})};
  EXPECT_ERROR(Match(stored, wanted, {.ignore_extra = true}), kMismatch,
               "kernal (the checkpoint has kernel)");
  EXPECT_ERROR(Match(stored, wanted, {.keep_missing = true}), kMismatch, "only in the checkpoint");
  EXPECT_EQ(Match(stored, wanted, {true, true}), (Matches{1, std::nullopt}));
}

TEST(MatchTargets, ALostLeafIsMatchedSoThatReadingItSaysWhy) {
  const Leaf lost{.path = PathOf({"w"}), .kind = LeafKind::kNone, .lost = "its file is gone"};
  EXPECT_EQ(Match({lost}, {Named({"w"})}, {.keep_missing = true}), Matches{0});
}

TEST(MatchTargets, TheSoleItemMayBeNamedOrLeftOut) {
  EXPECT_EQ(Match({Named({"w"})}, {Named({"w"})}, {}, "state"), Matches{0});
  EXPECT_EQ(Match({Named({"w"})}, {Named({"state", "w"})}, {}, "state"), Matches{0});
  EXPECT_ERROR(Match({Named({"w"})}, {Named({"other", "w"})}, {}, "state"), kMismatch, "other.w");
}

TEST(MatchTargets, EachProcessTakesItsOwnValueOrKeepsTheTargets) {
  EXPECT_EQ(Match({OfProcess(0), OfProcess(1)}, {OfProcess(1)}), Matches{1});
  EXPECT_EQ(Match({OfProcess(0), OfProcess(1)}, {OfProcess(2)}), Matches{std::nullopt});
  EXPECT_ERROR(Match({OfProcess(0)}, {}), kMismatch, "position.0");
  EXPECT_ERROR(Match({}, {OfProcess(0)}), kMismatch, "position.0");
}

}  // namespace
}  // namespace shardkeep
