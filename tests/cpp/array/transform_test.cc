#include "array/transform.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>

namespace shardkeep {
namespace {

// The memory is no larger than the views, so the sanitizer sees a vector that goes astray.
TEST(Transform, CopiesBetweenAnyOrdersOfAxes) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const size_t item_size = size_t{1} << (seed % 5);
    const Dims shape = {static_cast<int64_t>(1 + random() % 3),
                        static_cast<int64_t>(1 + random() % 70),
                        static_cast<int64_t>(1 + random() % (seed % 6 == 0 ? 600 : 20))};
    std::vector<size_t> order = {0, 1, 2};
    std::ranges::shuffle(order, random);
    const Dims permuted =
        DenseStrides({shape[order[0]], shape[order[1]], shape[order[2]]}, item_size);
    std::vector<std::byte> in(Volume(shape) * item_size);
    std::ranges::generate(in, [&] { return static_cast<std::byte>(random()); });
    std::vector<std::byte> out(in.size());
    const Box all = Box::Whole(shape);
    const ConstView from = DenseView<const std::byte>(all, in.data(), item_size);
    View to{all, out.data(), Dims(3)};
    for (size_t i = 0; i < 3; ++i) to.strides[order[i]] = permuted[i];

    CopyRegion(all, from, to, item_size);
    const Grid elements(shape, {1, 1, 1});
    for (int64_t i = 0; i < elements.size(); ++i) {
      const Dims at = elements.Position(i);
      ASSERT_EQ(std::memcmp(AddressOf(from, at), AddressOf(to, at), item_size), 0);
    }
  }
}

TEST(Transform, SplitsEveryRangeIntoBoxesOfFactorsThatTileIt) {
  // The second of two arrays, which has [5, 22) of an axis of 2 x 3 x 4, and is padded to 20.
  const Frame frame{std::make_shared<const std::vector<Dims>>(std::vector<Dims>{{2}, {2, 3, 4}}),
                    {{1, 5}, {1, 17}},
                    1};
  const Box padded = Box::Whole({20});
  for (int64_t begin = 0; begin < 20; ++begin) {
    for (int64_t end = begin + 1; end <= 20; ++end) {
      int64_t next = begin;
      for (const Box& piece : frame.Split(Box{{begin}, {end - begin}})) {
        EXPECT_EQ(piece.origin[0], 1);
        EXPECT_EQ(frame.Cover(piece, padded), (Box{{next}, {Volume(piece.shape)}}));
        next += Volume(piece.shape);
      }
      EXPECT_EQ(next, std::max(begin, std::min<int64_t>(end, 17)));
    }
  }
}

}  // namespace
}  // namespace shardkeep
