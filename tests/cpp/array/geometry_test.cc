#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "array/box.h"
#include "array/view.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

TEST(Shape, IsCheckedWithoutOverflow) {
  EXPECT_ERROR(CheckShape({3, -1}, 1), kCorrupt, "(3, -1)");
  EXPECT_ERROR(CheckShape({0, INT64_MAX, INT64_MAX}, 1), kCorrupt, "limit");
  EXPECT_ERROR(CheckShape({int64_t{1} << 50}, 2), kCorrupt, ",) is above");
  EXPECT_ERROR(CheckShape(Dims(65, 1), 1), kCorrupt, "65 axes");
}

TEST(Grid, VisitsExactlyTheCellsThatOverlap) {
  const Grid grid({5, 7}, {2, 3});
  EXPECT_EQ(grid.Cell(8), (Box{{4, 6}, {2, 3}}));
  EXPECT_EQ(grid.ClippedCell(8), (Box{{4, 6}, {1, 1}}));
  Dims visited;
  for (const Box& box : {Box{{1, 3}, {2, 9}}, Box{{1, 1}, {0, 2}}}) {
    grid.ForEachOverlap(box, [&](int64_t index) { visited.push_back(index); });
  }
  EXPECT_EQ(visited, (Dims{1, 2, 4, 5}));
  EXPECT_EQ(Grid({}, {}).size(), 1);
  EXPECT_EQ(Grid({0, 3}, {1, 1}).size(), 0);
}

TEST(SlabShape, IsLargeAndEven) {
  EXPECT_EQ(SlabShape({3, 10, 4}, 36), (Dims{1, 5, 4}));
  EXPECT_EQ(SlabShape({3, 10}, 0), (Dims{1, 1}));
  EXPECT_EQ(SlabShape({0, 10}, 100), (Dims{1, 10}));
}

TEST(View, FindsContiguousRuns) {
  std::vector<std::byte> memory(48);
  const View view = DenseView(Box{{10, 0}, {4, 6}}, memory.data(), 2);
  EXPECT_EQ(ContiguousRun(view, {{11, 0}, {2, 6}}, 2), &memory[12]);
  EXPECT_EQ(ContiguousRun(view, {{11, 1}, {1, 3}}, 2), &memory[14]);
  EXPECT_EQ(ContiguousRun(view, {{11, 1}, {2, 3}}, 2), nullptr);
  EXPECT_EQ(ContiguousRun(view, {{13, 0}, {2, 6}}, 2), nullptr);
}

// Memory that holds `region` with random margins, and sometimes with axes reversed or reordered.
View RandomViewAround(const Box& region, size_t item_size, std::vector<std::byte>& memory,
                      std::mt19937& random) {
  View view{region, nullptr, Dims(region.shape.size())};
  std::vector<size_t> axes(region.shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (random() % 4 == 0) std::ranges::shuffle(axes, random);
  auto stride = static_cast<int64_t>(item_size);
  int64_t start = 1;
  for (const size_t axis : axes) {
    const int64_t margin = random() % 3 == 0 ? 1 : 0;
    view.box.origin[axis] -= margin;
    view.box.shape[axis] += 2 * margin;
    const bool reversed = random() % 6 == 0;
    view.strides[axis] = reversed ? -stride : stride;
    if (reversed) start += stride * (view.box.shape[axis] - 1);
    stride *= view.box.shape[axis];
  }
  memory.resize(stride + 1);
  view.data = memory.data() + start;
  return view;
}

std::byte* ElementAt(const View& view, const Dims& position) {
  return ContiguousRun(view, {position, Dims(position.size(), 1)}, 1);
}

TEST(View, CopiesAndCastsLikeALoopOverElements) {
  for (uint32_t seed = 0; seed < 400; ++seed) {
    std::mt19937 random(seed);
    Box region;
    for (size_t rank = random() % 4; rank > 0; --rank) {
      region.origin.push_back(static_cast<int64_t>(random() % 5));
      region.shape.push_back(rank == 1 && seed % 50 < 2 ? 300 : 1 + random() % 4);
    }
    const DType to_dtype = seed % 2 == 0 ? DType::kUint16 : DType::kUint32;
    std::vector<std::byte> source;
    std::vector<std::byte> target;
    const View from = RandomViewAround(region, 2, source, random);
    const View to = RandomViewAround(region, ItemSize(to_dtype), target, random);
    for (std::byte& byte : source) byte = static_cast<std::byte>(random());

    std::vector<std::byte> expected = target;
    const Grid cells(region.shape, Dims(region.shape.size(), 1));
    for (int64_t i = 0; i < cells.size(); ++i) {
      Dims at = cells.Position(i);
      std::ranges::transform(at, region.origin, at.begin(), std::plus());
      std::copy_n(ElementAt(from, at), 2, &expected[ElementAt(to, at) - target.data()]);
    }
    CastRegion(region, {from.box, from.data, from.strides}, DType::kUint16, to, to_dtype);
    ASSERT_TRUE(target == expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace shardkeep
