#include "array/view.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "array/cast.h"
#include "array/transpose.h"
#include "base/error.h"

namespace shardkeep {
namespace {

template <typename Byte>
Byte* RunIn(const BasicView<Byte>& view, const Box& region, size_t item_size) {
  if (!Contains(view.box, region)) return nullptr;
  if (Volume(region.shape) == 0) return view.data;
  auto dense_stride = static_cast<int64_t>(item_size);
  for (size_t axis = region.shape.size(); axis-- > 0;) {
    if (region.shape[axis] != 1 && view.strides[axis] != dense_stride) return nullptr;
    dense_stride *= region.shape[axis];
  }
  return AddressOf(view, region.origin);
}

struct Loop {
  int64_t count;
  int64_t from_stride;
  int64_t to_stride;
};

// The arguments of Transpose.
struct Matrix {
  std::vector<int64_t> from_rows = {0};
  std::vector<int64_t> to_rows = {0};
};

// The loops that walk a region of two views together, innermost first. Axes that continue one
// another in both views are one loop.
class LoopNest {
 public:
  LoopNest(const Box& region, const ConstView& from, const View& to) {
    SK_CHECK(Contains(from.box, region) && Contains(to.box, region));
    SK_CHECK(region.shape.size() <= kMaxRank);
    from_ = AddressOf(from, region.origin);
    to_ = AddressOf(to, region.origin);
    for (size_t axis = region.shape.size(); axis-- > 0;) {
      if (region.shape[axis] != 1) Add({region.shape[axis], from.strides[axis], to.strides[axis]});
    }
  }

  bool InnermostIsDense(size_t from_size, size_t to_size) const {
    return inner_ < end_ && loops_[inner_].from_stride == static_cast<int64_t>(from_size) &&
           loops_[inner_].to_stride == static_cast<int64_t>(to_size);
  }

  // Takes the innermost loop out, for the caller to run. With none left, it is a single step.
  Loop TakeInnermost() { return inner_ < end_ ? loops_[inner_++] : Loop{1, 0, 0}; }

  // Takes out the loops that are dense in one view and those that are dense in the other, if both
  // are long enough for Transpose.
  std::optional<Matrix> TakeMatrix(size_t item_size) {
    const size_t least = MinTransposedExtent(item_size);
    if (least == 0 || end_ - inner_ < 2) return std::nullopt;
    LoopNest rest = *this;
    Matrix matrix;
    // Both sides may want one loop, so the shorter has the first choice.
    for (bool grew = true; grew;) {
      const auto widen = [&] {
        return rest.Extend(matrix.to_rows, &Loop::from_stride, &Loop::to_stride, item_size);
      };
      const auto heighten = [&] {
        return rest.Extend(matrix.from_rows, &Loop::to_stride, &Loop::from_stride, item_size);
      };
      grew = matrix.to_rows.size() < matrix.from_rows.size() ? widen() || heighten()
                                                             : heighten() || widen();
    }
    if (std::min(matrix.from_rows.size(), matrix.to_rows.size()) < least) return std::nullopt;
    *this = rest;
    return matrix;
  }

  // Calls `body(from, to)` at each step of the loops that remain.
  template <typename Body>
  void Run(const Body& body) const {
    RunBelow(end_, from_, to_, body);
  }

 private:
  // Takes out the loop that continues a dense run of as many elements as there are `offsets`, by
  // the stride `dense`, and adds its steps to those, by the `other` stride.
  bool Extend(std::vector<int64_t>& offsets, int64_t Loop::*dense, int64_t Loop::*other,
              size_t item_size) {
    // Several of Transpose's blocks. Longer runs gain nothing.
    constexpr size_t kLongEnough = 512;
    const size_t size = offsets.size();
    Loop* const end = loops_.data() + end_;
    Loop* const next = std::find_if(loops_.data() + inner_, end, [&](const Loop& loop) {
      return std::cmp_equal(loop.*dense, size * item_size);
    });
    if (size >= kLongEnough || next == end) return false;
    offsets.reserve(size * next->count);
    for (int64_t step = 1; step < next->count; ++step) {
      for (size_t i = 0; i < size; ++i) offsets.push_back(offsets[i] + step * (next->*other));
    }
    std::copy(next + 1, end, next);
    --end_;
    return true;
  }

  void Add(const Loop& outer) {
    if (end_ > 0) {
      Loop& inner = loops_[end_ - 1];
      if (outer.from_stride == inner.count * inner.from_stride &&
          outer.to_stride == inner.count * inner.to_stride) {
        inner.count *= outer.count;
        return;
      }
    }
    loops_[end_++] = outer;
  }

  template <typename Body>
  void RunBelow(size_t level, const std::byte* from, std::byte* to, const Body& body) const {
    if (level == inner_) return body(from, to);
    const Loop& loop = loops_[level - 1];
    for (int64_t i = 0; i < loop.count; ++i) {
      RunBelow(level - 1, from + i * loop.from_stride, to + i * loop.to_stride, body);
    }
  }

  std::array<Loop, kMaxRank> loops_;
  size_t inner_ = 0;
  size_t end_ = 0;
  const std::byte* from_;
  std::byte* to_;
};

// `Size` is a constant for short runs, whose memcpy then becomes a move or two.
template <typename Size>
void CopyRunsOf(Size run_bytes, Loop loop, const std::byte* from, std::byte* to) {
  for (int64_t i = 0; i < loop.count; ++i) {
    std::memcpy(to + i * loop.to_stride, from + i * loop.from_stride, run_bytes);
  }
}

template <size_t kSize = 1>
void CopyRuns(size_t run_bytes, const Loop& loop, const std::byte* from, std::byte* to) {
  if constexpr (kSize > 64) {
    CopyRunsOf(run_bytes, loop, from, to);
  } else if (run_bytes == kSize) {
    CopyRunsOf(std::integral_constant<size_t, kSize>(), loop, from, to);
  } else {
    CopyRuns<2 * kSize>(run_bytes, loop, from, to);
  }
}

// Cast needs packed elements, so these are gathered, converted and scattered a batch at a time.
void CastStrided(const Loop& loop, const std::byte* from, DType from_dtype, std::byte* to,
                 DType to_dtype) {
  // A batch of the largest element, complex128, takes 4 KiB.
  constexpr int64_t kBatch = 256;
  constexpr size_t kLargestItem = 16;
  std::array<std::byte, kBatch * kLargestItem> in;
  std::array<std::byte, kBatch * kLargestItem> out;
  const auto from_size = static_cast<int64_t>(ItemSize(from_dtype));
  const auto to_size = static_cast<int64_t>(ItemSize(to_dtype));
  for (int64_t done = 0; done < loop.count; done += kBatch) {
    const int64_t count = std::min(kBatch, loop.count - done);
    CopyRuns(from_size, {count, loop.from_stride, from_size}, from + done * loop.from_stride,
             in.data());
    Cast(from_dtype, in.data(), to_dtype, out.data(), count);
    CopyRuns(to_size, {count, to_size, loop.to_stride}, out.data(), to + done * loop.to_stride);
  }
}

}  // namespace

Dims DenseStrides(const Dims& shape, size_t item_size) {
  Dims strides(shape.size());
  auto stride = static_cast<int64_t>(item_size);
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::byte* ContiguousRun(const View& view, const Box& region, size_t item_size) {
  return RunIn(view, region, item_size);
}

const std::byte* ContiguousRun(const ConstView& view, const Box& region, size_t item_size) {
  return RunIn(view, region, item_size);
}

void ZeroOutside(const View& view, const Dims& shape, size_t item_size) {
  static constexpr std::array<std::byte, 16> kZero{};  // The largest element, complex128.
  Box rest = view.box;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t inside =
        std::clamp<int64_t>(shape[axis] - rest.origin[axis], 0, rest.shape[axis]);
    Box beyond = rest;
    beyond.origin[axis] += inside;
    beyond.shape[axis] -= inside;
    CopyRegion(beyond, {beyond, kZero.data(), Dims(shape.size(), 0)}, view, item_size);
    rest.shape[axis] = inside;
  }
}

void CopyRegion(const Box& region, const ConstView& from, const View& to, size_t item_size) {
  if (Volume(region.shape) == 0) return;
  LoopNest nest(region, from, to);
  size_t run_bytes = item_size;
  if (nest.InnermostIsDense(item_size, item_size)) run_bytes *= nest.TakeInnermost().count;
  if (const std::optional<Matrix> matrix = nest.TakeMatrix(run_bytes)) {
    return nest.Run([&](const std::byte* in, std::byte* out) {
      Transpose(in, matrix->from_rows, out, matrix->to_rows, run_bytes);
    });
  }
  const Loop runs = nest.TakeInnermost();
  nest.Run([&](const std::byte* in, std::byte* out) { CopyRuns(run_bytes, runs, in, out); });
}

void CastRegion(const Box& region, const ConstView& from, DType from_dtype, const View& to,
                DType to_dtype) {
  if (from_dtype == to_dtype) return CopyRegion(region, from, to, ItemSize(from_dtype));
  if (Volume(region.shape) == 0) return;
  LoopNest nest(region, from, to);
  const bool dense = nest.InnermostIsDense(ItemSize(from_dtype), ItemSize(to_dtype));
  const Loop row = nest.TakeInnermost();
  nest.Run([&](const std::byte* in, std::byte* out) {
    if (dense) {
      Cast(from_dtype, in, to_dtype, out, row.count);
    } else {
      CastStrided(row, in, from_dtype, out, to_dtype);
    }
  });
}

}  // namespace shardkeep
