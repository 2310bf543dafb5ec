#include "array/view.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "array/cast.h"
#include "base/error.h"

namespace shardkeep {
namespace {

template <typename Byte>
Byte* AddressOf(const BasicView<Byte>& view, const Dims& position) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    offset += (position[axis] - view.box.origin[axis]) * view.strides[axis];
  }
  return view.data + offset;
}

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

  // Calls `body(from, to)` at each step of the loops that remain.
  template <typename Body>
  void Run(const Body& body) const {
    RunBelow(end_, from_, to_, body);
  }

 private:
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

void CopyRegion(const Box& region, const ConstView& from, const View& to, size_t item_size) {
  if (Volume(region.shape) == 0) return;
  LoopNest nest(region, from, to);
  size_t run_bytes = item_size;
  if (nest.InnermostIsDense(item_size, item_size)) run_bytes *= nest.TakeInnermost().count;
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
