#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <random>

#include "load/array_loader.h"
#include "open/open.h"
#include "support/errors.h"
#include "support/job.h"
#include "support/memory_network.h"
#include "support/memory_store.h"
#include "support/trees.h"
#include "together/share_plan.h"

namespace shardkeep {
namespace {

TEST(SharePlan, GivesEachByteThatSeveralWantOneOwnerAmongThem) {
  constexpr uint64_t kFileBytes = 40;
  std::mt19937 random(0);
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    std::map<int, std::string> wants;
    std::map<std::pair<uint32_t, uint64_t>, std::set<int>> readers;
    std::vector<FileRange> ranges;
    for (int rank = 0; rank < 5; ++rank) {
      // Some are replicas of the one before.
      if (random() % 3 != 0) ranges.assign(random() % 4, {});
      for (FileRange& range : ranges) {
        if (range.size == 0)
          range = {random() % 2 == 0 ? 0U : 1U, random() % 30, 1 + random() % 10};
        for (uint64_t at = range.offset; at < range.end(); ++at)
          readers[{range.file, at}].insert(rank);
      }
      wants[rank] = EncodeWants(std::to_string(rank), "one", ranges);
    }
    wants[5] = EncodeWants("5", "another checkpoint", ranges);

    std::map<std::pair<uint32_t, uint64_t>, int> owners;
    for (const auto& [rank, encoded] : PlanSharing(wants, 0)) {
      const SharePlan plan = SharePlan::Decode(*encoded);
      for (uint64_t i = 0; i < 2 * kFileBytes; ++i) {
        const std::pair<uint32_t, uint64_t> byte(i / kFileBytes, i % kFileBytes);
        const size_t next = plan.FirstFrom(byte.first, byte.second);
        const bool is_shared = next < plan.pieces.size() && plan.pieces[next].file == byte.first &&
                               plan.pieces[next].offset <= byte.second;
        ASSERT_EQ(is_shared, readers[byte].contains(rank) && readers[byte].size() > 1);
        if (!is_shared) continue;
        const SharedPiece& piece = plan.pieces[next];
        EXPECT_THAT(plan.reader_sets[piece.readers],
                    testing::UnorderedElementsAreArray(readers[byte]));
        EXPECT_TRUE(readers[byte].contains(piece.owner));
        EXPECT_EQ(owners.emplace(byte, piece.owner).first->second, piece.owner);
        EXPECT_EQ(plan.addresses.at(piece.owner), std::to_string(piece.owner));
      }
    }
  }
}

TEST(SharePlan, SharesNothingThatSparesTooLittle) {
  const std::string wants = EncodeWants("", "one", {{0, 0, 100}});
  const auto pieces = [&](uint64_t least) {
    return SharePlan::Decode(*PlanSharing({{0, wants}, {1, wants}}, least)[0]).pieces.size();
  };
  EXPECT_EQ(pieces(100), 1);
  EXPECT_EQ(pieces(101), 0);
}

// Three replicas load from a bucket in memory.
class LoadTogether : public testing::Test {
 protected:
  static constexpr int64_t kBytes = 6 * kMiB;

  LoadTogether() {
    tree_.AddArray(PathOf({"w"}), DType::kUint8, {kBytes});
    SaveTree(place_, tree_);
  }

  // Returns the bytes that all have read from the bucket. `quitter` gives up before it reads.
  uint64_t Load(const std::shared_ptr<Network>& network, int quitter = -1) {
    std::atomic<uint64_t> stored_bytes = 0;
    const JobResult job = RunJob(3, [&](const Group& group) {
      Checkpoint checkpoint = OpenCheckpoint(place_);
      checkpoint.tally = std::make_shared<ReadTally>();
      const auto invitation = std::make_shared<Invitation>(Invitation{group, "load", network});
      ArrayLoader loader(checkpoint, {{.dtype = DType::kUint8}}, {.together = invitation});
      if (group.rank() == quitter) return;
      const LoadedPart part = loader.Next()[0];
      EXPECT_EQ(std::memcmp(part.memory.get(), tree_.elements[0].data(), kBytes), 0);
      stored_bytes += (*checkpoint.tally)[ReadSource::kStorage];
    });
    for (const auto& error : job.errors) EXPECT_FALSE(error) << error->what();
    keys_left_ = job.keys_left;
    return stored_bytes;
  }

  CapturedLog log_;
  std::vector<std::string> keys_left_;
  TestTree tree_;
  Location place_{MemoryStore::Create({{.abilities = kBucketAbilities, .read_bytes = 2 * kMiB}}),
                  "a"};
};

TEST_F(LoadTogether, ReadsEachByteOnce) {
  EXPECT_EQ(Load(MemoryNetwork()), kBytes);
  EXPECT_EQ(Load(HttpNetwork({})), kBytes);
  EXPECT_EQ(log_.text(), "");
  EXPECT_THAT(keys_left_, testing::IsEmpty());
}

TEST_F(LoadTogether, GoesOnWithoutAProcessThatGivesUp) {
  for (const int quitter : {0, 1, 2}) EXPECT_GE(Load(MemoryNetwork(), quitter), kBytes / 2);
}

TEST_F(LoadTogether, SurvivesTheLossOfAnyRequest) {
  for (int at = 0; at < 10; ++at) {
    std::atomic<int> requests = 0;
    const auto fail = [&](const PeerRequest& /*request*/) {
      if (requests++ == at) Fail(ErrorCode::kPeer, "an injected fault");
    };
    EXPECT_GE(Load(MemoryNetwork(fail, /*patience_s=*/0.2)), kBytes);
  }
  EXPECT_THAT(log_.text(), testing::HasSubstr("an injected fault"));
}

}  // namespace
}  // namespace shardkeep
