#include "array/to_double.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "array/cast.h"

namespace shardkeep {

size_t ComponentsOf(DType dtype) { return ClassOf(dtype) == DTypeClass::kComplex ? 2 : 1; }

void ToDoubles(DType dtype, const std::byte* elements, std::span<double> out) {
  Cast(ComponentsOf(dtype) == 2 ? PartOf(dtype) : dtype, elements, DType::kFloat64,
       std::as_writable_bytes(out).data(), out.size());
}

void ForEachDouble(const ConstView& view, DType dtype,
                   const std::function<void(std::span<const double>)>& visit) {
  const size_t item_size = ItemSize(dtype);
  const auto count = static_cast<size_t>(Volume(view.box.shape));
  const std::byte* elements = ContiguousRun(view, view.box, item_size);
  std::vector<std::byte> dense;
  if (elements == nullptr) {
    dense.resize(count * item_size);
    CopyRegion(view.box, view, DenseView(view.box, dense.data(), item_size), item_size);
    elements = dense.data();
  }
  const size_t parts = ComponentsOf(dtype);
  std::array<double, 2 * kDoublesBatch> doubles;
  for (size_t done = 0; done < count; done += kDoublesBatch) {
    const size_t batch = std::min(kDoublesBatch, count - done);
    ToDoubles(dtype, elements + done * item_size, {doubles.data(), batch * parts});
    for (size_t i = 0; parts == 2 && i < batch; ++i) {
      doubles[i] = std::hypot(doubles[2 * i], doubles[2 * i + 1]);
    }
    visit({doubles.data(), batch});
  }
}

long double ExactInteger(DType dtype, const std::byte* element) {
  const auto as = [&](DType wide, auto value) -> long double {
    Cast(dtype, element, wide, reinterpret_cast<std::byte*>(&value), 1);
    return value;
  };
  return dtype == DType::kUint64 ? as(dtype, uint64_t{}) : as(DType::kInt64, int64_t{});
}

}  // namespace shardkeep
