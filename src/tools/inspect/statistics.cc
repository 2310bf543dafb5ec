#include "tools/inspect/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "array/to_double.h"
#include "base/buffer.h"

namespace shardkeep {
namespace {

// A bound on how much of the array is in memory at once.
constexpr uint64_t kStatisticsWindowBytes = 32 * kMiB;
// The bars of the histogram, and the rows and columns of the corner: few enough to fit a screen.
constexpr size_t kBins = 10;
constexpr int64_t kCornerExtent = 6;

void ForEachWindow(const ArraySource& source, const Box& box,
                   const std::function<void(const ConstView&)>& visit) {
  const size_t item_size = ItemSize(source.leaf->array.zarr.dtype);
  const Grid windows(
      box.shape, SlabShape(box.shape, static_cast<int64_t>(kStatisticsWindowBytes / item_size)));
  WindowReader reader(kStatisticsWindowBytes);
  Buffer buffer;
  for (int64_t i = 0; i < windows.size(); ++i) {
    Box window = windows.ClippedCell(i);
    for (size_t axis = 0; axis < box.origin.size(); ++axis) window.origin[axis] += box.origin[axis];
    std::byte* data = buffer.Reserve(Volume(window.shape) * item_size).data();
    const WindowPart part{source, DenseView(window, data, item_size)};
    reader.Read({&part, 1});
    visit({window, data, part.into.strides});
  }
  reader.Finish();
}

Dims CornerShape(Dims shape, int64_t most) {
  if (Volume(shape) <= most) return shape;
  int long_axes = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1) shape[axis] = ++long_axes <= 2 ? std::min(shape[axis], kCornerExtent) : 1;
  }
  return shape;
}

// Sums are long doubles, in which no finite double or its square overflows.
class Accumulator {
 public:
  explicit Accumulator(Statistics& out) : out_(out) {
    out_.min = std::numeric_limits<double>::infinity();
    out_.max = -out_.min;
  }

  void FirstPass(std::span<const double> values) {
    long double sum = 0;
    for (const double value : values) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? out_.nan : out_.infinite);
        continue;
      }
      out_.zeros += value == 0 ? 1 : 0;
      out_.min = std::min(out_.min, value);
      out_.max = std::max(out_.max, value);
      sum += value;
    }
    sum_ += sum;
  }

  // Whole numbers in a small range get a bin each.
  void ChooseBins(bool whole_numbers) {
    out_.mean = static_cast<double>(sum_ / out_.finite());
    const long double range = static_cast<long double>(out_.max) - out_.min;
    const bool bin_each = range == 0 || (whole_numbers && range < kBins);
    out_.bins.resize(bin_each ? static_cast<size_t>(range) + 1 : kBins);
    const long double width = bin_each ? 1 : range / kBins;
    for (size_t i = 0; i < out_.bins.size(); ++i) {
      out_.edges.push_back(static_cast<double>(out_.min + i * width));
    }
    out_.edges.push_back(out_.max);
  }

  void SecondPass(std::span<const double> values) {
    const std::span<const double> inner = std::span(out_.edges).subspan(1, out_.bins.size() - 1);
    long double squares = 0;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      const long double distance = static_cast<long double>(value) - out_.mean;
      squares += distance * distance;
      ++out_.bins[std::ranges::count_if(inner, [&](double edge) { return edge <= value; })];
    }
    squares_ += squares;
  }

  void Finish() { out_.deviation = static_cast<double>(std::sqrt(squares_ / out_.finite())); }

 private:
  Statistics& out_;
  long double sum_ = 0;
  long double squares_ = 0;
};

}  // namespace

Statistics ComputeStatistics(const ArraySource& source, const Box& box, int64_t corner_elements,
                             const Progress& on_progress) {
  const DType dtype = source.leaf->array.zarr.dtype;
  const size_t item_size = ItemSize(dtype);
  Statistics out{.count = static_cast<uint64_t>(Volume(box.shape)),
                 .corner_shape = CornerShape(box.shape, corner_elements)};
  if (out.count == 0) return out;
  out.corner.resize(Volume(out.corner_shape) * item_size);
  const View corner = DenseView({box.origin, out.corner_shape}, out.corner.data(), item_size);

  Accumulator accumulator(out);
  uint64_t done = 0;
  const auto pass = [&](void (Accumulator::*take)(std::span<const double>)) {
    ForEachWindow(source, box, [&](const ConstView& window) {
      if (const auto common = Intersect(window.box, corner.box))
        CopyRegion(*common, window, corner, item_size);
      ForEachDouble(window, dtype, std::bind_front(take, &accumulator));
      done += Volume(window.box.shape) * item_size;
      if (on_progress) on_progress("reading twice", done, 2 * out.count * item_size);
    });
  };
  pass(&Accumulator::FirstPass);
  if (out.finite() == 0) return out;
  accumulator.ChooseBins(ClassOf(dtype) == DTypeClass::kInteger || dtype == DType::kBool);
  pass(&Accumulator::SecondPass);
  accumulator.Finish();
  return out;
}

}  // namespace shardkeep
