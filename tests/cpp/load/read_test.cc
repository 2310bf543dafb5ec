#include "load/read.h"

#include <gtest/gtest.h>

#include <cstring>
#include <mutex>

#include "open/open.h"
#include "support/errors.h"
#include "support/memory_store.h"
#include "support/temp_dir.h"
#include "support/trees.h"

namespace shardkeep {
namespace {

// Often whole along an axis, since only then can a chunk be read straight into its place.
Box RandomBox(const Dims& shape, std::mt19937_64& random) {
  Box box = Box::Whole(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (random() % 2 == 0) continue;
    box.origin[axis] = RandomBetween(random, 0, shape[axis]);
    box.shape[axis] = RandomBetween(random, 0, shape[axis] - box.origin[axis]);
  }
  return box;
}

// The model: the elements of `box`, picked out row by row.
std::string Slice(const std::string& elements, const ZarrArray& zarr, const Box& box) {
  if (box.shape.empty()) return elements;
  const auto item_size = static_cast<int64_t>(ItemSize(zarr.dtype));
  std::string slice;
  for (int64_t first = 0; first < Volume(box.shape); first += box.shape.back()) {
    int64_t rest = first;
    int64_t offset = 0;
    int64_t stride = item_size;
    for (size_t axis = box.shape.size(); axis-- > 0; stride *= zarr.shape[axis]) {
      offset += (box.origin[axis] + rest % box.shape[axis]) * stride;
      rest /= box.shape[axis];
    }
    slice.append(elements, offset, box.shape.back() * item_size);
  }
  return slice;
}

// Requests, and the memory that they fill.
class Reading {
 public:
  explicit Reading(const Location& location) : checkpoint_(OpenCheckpoint(location)) {}

  const Checkpoint& checkpoint() const { return checkpoint_; }

  void Want(size_t leaf, const std::vector<Box>& boxes) {
    const DType dtype = checkpoint_.leaves[leaf].array.zarr.dtype;
    requests_.push_back({.leaf = &checkpoint_.leaves[leaf], .dtype = dtype});
    for (const Box& box : boxes) {
      parts_.push_back({leaf, box, Buffer(Volume(box.shape) * ItemSize(dtype))});
      requests_.back().into.push_back(DenseView(box, parts_.back().memory.data(), ItemSize(dtype)));
    }
  }

  uint64_t Run(const ReadOptions& options = {}) const {
    return ReadArrays(checkpoint_, requests_, options);
  }

  bool Has(const TestTree& tree, size_t leaf) const {
    return std::ranges::all_of(parts_, [&](const Part& part) {
      if (part.leaf != leaf) return true;
      const std::string slice =
          Slice(tree.elements[leaf], checkpoint_.leaves[leaf].array.zarr, part.box);
      return AsText(Bytes(part.memory.data(), slice.size())) == slice;
    });
  }

 private:
  struct Part {
    size_t leaf;
    Box box;
    Buffer memory;
  };

  Checkpoint checkpoint_;
  std::vector<ReadRequest> requests_;
  std::vector<Part> parts_;
};

void ExpectRandomBoxes(const Location& where, const TestTree& tree, std::mt19937_64& random) {
  Reading reading(where);
  for (size_t i = 0; i < tree.elements.size(); ++i) {
    const Leaf& leaf = tree.contents.leaves[i];
    if (leaf.kind != LeafKind::kArray) continue;
    std::vector<Box> boxes(RandomBetween(random, 0, 3));
    for (Box& box : boxes) box = RandomBox(leaf.array.zarr.shape, random);
    reading.Want(i, boxes);
  }
  reading.Run();
  for (size_t i = 0; i < tree.elements.size(); ++i) EXPECT_TRUE(reading.Has(tree, i)) << i;
}

TEST(ReadArrays, RandomBoxesAgreeWithTheModel) {
  const TempDir disk;
  const std::vector<Location> roots = {
      disk.location(),
      {MemoryStore::Create(), ""},
      {MemoryStore::Create({.traits = {.read_bytes = 20 * kKiB, .read_gap_bytes = 0}}), ""}};
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    TestTree tree = RandomTree(seed, {.leaves = 5, .max_elements = 10'000});
    tree.AddArray(PathOf({"round"}), DType::kFloat32, {512, 512}, seed);
    tree.AddArray(PathOf({"prime"}), DType::kBfloat16, {3, 67, 1009}, seed);
    const Location where = roots[seed % roots.size()] / std::to_string(seed);
    SaveTree(where, tree,
             {.compression = seed < 8 ? Compression::kNone : Compression::kFast,
              .memory_limit = (seed % 2 == 0 ? 1 : 3) * kMiB});
    for (int round = 0; round < 3; ++round) ExpectRandomBoxes(where, tree, random);
  }
}

// Two arrays, each of four chunks of 64 rows.
class TwoArrays : public testing::Test {
 protected:
  static constexpr uint64_t kStoredChunkBytes = 64 * kKiB + kCrcBytes;

  TwoArrays() {
    tree.AddArray(PathOf({"first"}), DType::kFloat32, whole.shape, 1);
    tree.AddArray(PathOf({"second"}), DType::kFloat32, whole.shape, 2);
    SaveTree(where, tree, {.memory_limit = kMinMemoryLimit});
  }

  const Box whole = Box::Whole({256, 256});
  const Location where{MemoryStore::Create(), "tree"};
  TestTree tree;
};

TEST_F(TwoArrays, OnlyTheChunksThatAreNeededAreFetchedAndEachOnce) {
  Reading reading(where);
  reading.Want(0, {{{63, 5}, {2, 1}}});
  reading.Want(1, {{{192, 0}, {64, 256}}, {{192, 0}, {64, 256}}, {{200, 7}, {3, 9}}});
  uint64_t done = 0;
  const uint64_t fetched = reading.Run({.on_progress = [&](uint64_t now, uint64_t total) {
    EXPECT_GT(now, std::exchange(done, now));
    EXPECT_EQ(total, 3 * kStoredChunkBytes);
  }});
  EXPECT_EQ(fetched, 3 * kStoredChunkBytes);
  EXPECT_EQ(done, fetched);
  EXPECT_TRUE(reading.Has(tree, 0) && reading.Has(tree, 1));
}

TEST_F(TwoArrays, AVisitorSeesEachElementOnce) {
  const Checkpoint checkpoint = OpenCheckpoint(where);
  std::string seen(tree.elements[1].size(), '\0');
  const View into = DenseView(whole, reinterpret_cast<std::byte*>(seen.data()), 4);
  std::atomic<int64_t> count = 0;
  const ReadRequest request{.leaf = &checkpoint.leaves[1], .visit = [&](const ConstView& piece) {
                              CopyRegion(piece.box, piece, into, 4);
                              count += Volume(piece.box.shape);
                            }};
  ReadArrays(checkpoint, {&request, 1});
  EXPECT_EQ(count, Volume(whole.shape));
  EXPECT_TRUE(seen == tree.elements[1]);
}

TEST_F(TwoArrays, DamageAfterOpeningCostsOnlyTheChunksThatItTouches) {
  Reading reading(where);
  reading.Want(0, {whole});
  reading.Want(1, {whole});
  const std::string file = (where / reading.checkpoint().files.at(0).path).path;
  const std::string intact = where.store->Get(file, kGiB);
  const uint64_t offset = reading.checkpoint().leaves[1].array.chunks.at(2).offset;
  std::string flipped = intact;
  flipped[offset] = static_cast<char>(~flipped[offset]);
  const auto damaged_requests = [&] {
    std::vector<size_t> requests;
    reading.Run({.on_damage = [&](size_t i, const Error& /*error*/) { requests.push_back(i); }});
    return requests;
  };

  where.store->Put(file, flipped, PutMode::kReplace);
  EXPECT_EQ(damaged_requests(), std::vector<size_t>{1});
  EXPECT_TRUE(reading.Has(tree, 0));
  EXPECT_ERROR(reading.Run(), kCorrupt, "chunk (2, 0) at byte " + std::to_string(offset));

  // Blocks land in any order, so the last byte of the file may be of either array.
  where.store->Put(file, intact.substr(0, intact.size() - 1), PutMode::kReplace);
  EXPECT_EQ(damaged_requests().size(), 1);

  where.store->Remove(file);
  EXPECT_EQ(damaged_requests().size(), 8);
  EXPECT_ERROR(reading.Run(), kCorrupt, "shardkeep verify");
}

}  // namespace
}  // namespace shardkeep
