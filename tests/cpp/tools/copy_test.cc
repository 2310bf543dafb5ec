#include "tools/convert/copy.h"

#include <gtest/gtest.h>

#include "load/read.h"
#include "open/open.h"
#include "support/errors.h"
#include "support/faulty_store.h"
#include "support/memory_store.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// One array of 18 MiB in chunks too large to decode at once, as Orbax stores a NumPy array.
class LargeChunks : public testing::TestWithParam<Dims> {
 protected:
  void SetUp() override {
    Leaf leaf = tree_.AddArray(PathOf({"w"}), DType::kUint64, {1500, 1600});
    ZarrArray& zarr = leaf.array.zarr;
    zarr.chunk_shape = GetParam();
    zarr.codecs = CodecsFor(Compression::kZstd, zarr.dtype);
    const ConstView whole = tree_.sources()[0][0];
    for (int64_t index = 0; index < zarr.grid().size(); ++index) {
      std::vector<std::byte> raw(zarr.chunk_bytes());
      CopyRegion(zarr.grid().ClippedCell(index), whole,
                 DenseView(zarr.grid().Cell(index), raw.data(), 8), 8);
      std::string stored(MaxEncodedBytes(zarr.codecs, raw.size()), '\0');
      stored.resize(EncodeChunk(zarr.codecs, 8, raw, AsMutableBytes(stored)));
      leaf.array.chunks.push_back(
          {.index = index, .offset = data_.size(), .length = stored.size()});
      data_ += stored;
    }
    source_.leaves = {leaf};
    source_.files = {{"data", data_.size()}};
    source_.directory = source_.location = {counted_, ""};
    counted_->Put("data", data_, PutMode::kReplace);
  }

  void Copy() {
    CopyInput input;
    input.Add(source_, source_.leaves[0]);
    CopyLeaves(out_, std::move(input), {.save = {.memory_limit = 12 * kMiB}, .window_bytes = kMiB});
  }

  TestTree tree_;
  std::string data_;
  std::shared_ptr<FaultyStore> counted_ = FaultyStore::Create(MemoryStore::Create());
  Checkpoint source_;
  Location out_{MemoryStore::Create(), "out"};
};

TEST_P(LargeChunks, AreReadOnceHoweverSmallTheWindows) {
  int64_t before = counted_->operations();
  const ReadRequest all{
      .leaf = source_.leaves.data(), .dtype = DType::kUint64, .visit = [](auto&) {}};
  ReadArrays(source_, {&all, 1});
  const int64_t once = counted_->operations() - before;

  before = counted_->operations();
  Copy();
  // Each chunk opens the file for itself.
  EXPECT_LE(counted_->operations() - before, once + 1);
  EXPECT_TRUE(SameTree(LoadTree(out_), tree_));
}

TEST_P(LargeChunks, LeaveNoCopyIfTheirChecksumFailsAtTheEnd) {
  data_[data_.size() - 1] ^= 1;
  counted_->Put("data", data_, PutMode::kReplace);
  EXPECT_ERROR(Copy(), kCorrupt, "cannot load w");
  EXPECT_TRUE(out_.store->Walk("").empty());
}

// Whole, and side by side with an overhang.
INSTANTIATE_TEST_SUITE_P(Copy, LargeChunks, testing::Values(Dims{1500, 1600}, Dims{1500, 810}));

TEST(Copy, TakesLeavesFromSeveralCheckpoints) {
  const Location disk{MemoryStore::Create(), ""};
  TestTree expected;
  std::vector<Checkpoint> sources(2);
  CopyInput input;
  for (const int number : {0, 1}) {
    const std::string name = std::to_string(number);
    const TestTree tree = RandomTree(number, {.leaves = 20, .max_elements = 50'000});
    SaveTree(disk / name, tree, {.compression = Compression::kFast});
    sources[number] = OpenCheckpoint(disk / name);
    for (const Leaf& leaf : sources[number].leaves) {
      Leaf& added = input.Add(sources[number], leaf);
      added.path.insert(added.path.begin(), Key{name});
      expected.contents.leaves.push_back(added);
    }
    expected.elements.insert(expected.elements.end(), tree.elements.begin(), tree.elements.end());
  }
  CopyLeaves(disk / "out", std::move(input),
             {.save = {.memory_limit = kMiB}, .window_bytes = kKiB});
  EXPECT_TRUE(SameTree(LoadTree(disk / "out"), expected));
}

}  // namespace
}  // namespace shardkeep
