#include "array/transform.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "array/cast.h"
#include "base/bytes.h"

namespace shardkeep {
namespace {

// Elements that are cast or scaled pass through a tile of at most this size, which stays in the
// cache. For float32 that is 256 by 256.
constexpr size_t kCastTileBytes = 256 * kKiB;

void ApplyAffine(const Affine& affine, std::span<double> values) {
  // Only a negative zero leaves the sign of every sum as it is.
  const double offset = affine.offset == 0  ? -0.0
                        : affine.is_inverse ? -affine.offset
                                            : affine.offset;
  const double scale = affine.scale;
  if (affine.is_inverse) {
    for (double& value : values) value = (value + offset) / scale;
  } else {
    for (double& value : values) value = value * scale + offset;
  }
}

// Halves the axis that costs least, so that both views keep long runs: one that is in neither's
// runs, and then the longest.
Dims CastTileShape(Dims shape, const Dims& from_strides, const Dims& to_strides,
                   int64_t max_elements) {
  while (Volume(shape) > max_elements) {
    const auto reach = [&](size_t axis) {
      const int64_t stride = std::min(std::abs(from_strides[axis]), std::abs(to_strides[axis]));
      return shape[axis] == 1 ? -1 : shape[axis] * stride;
    };
    size_t widest = 0;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      if (reach(axis) > reach(widest)) widest = axis;
    }
    shape[widest] = (shape[widest] + 1) / 2;
  }
  return shape;
}

// Casts along the rows of `from`, and leaves any transposing to CopyRegion.
void ConvertRegion(const Box& region, const ConstView& from, DType from_dtype, const View& to,
                   DType to_dtype, const Affine& affine) {
  const size_t to_size = ItemSize(to_dtype);
  const bool scales = affine.changes_values();
  if (!scales && (from_dtype == to_dtype || ContiguousRun(to, region, to_size) != nullptr)) {
    return CastRegion(region, from, from_dtype, to, to_dtype);
  }
  std::array<double, kCastTileBytes / sizeof(double)> doubles;
  std::array<std::byte, kCastTileBytes> converted;
  const auto most = static_cast<int64_t>(scales ? doubles.size() : converted.size() / to_size);
  const Grid tiles(region.shape, CastTileShape(region.shape, from.strides, to.strides, most));
  for (int64_t index = 0; index < tiles.size(); ++index) {
    Box tile = tiles.ClippedCell(index);
    std::ranges::transform(tile.origin, region.origin, tile.origin.begin(), std::plus());
    const View dense = DenseView(tile, converted.data(), to_size);
    if (scales) {
      const std::span<double> values(doubles.data(), Volume(tile.shape));
      std::byte* bytes = std::as_writable_bytes(values).data();
      CastRegion(tile, from, from_dtype, DenseView(tile, bytes, sizeof(double)), DType::kFloat64);
      ApplyAffine(affine, values);
      Cast(DType::kFloat64, bytes, to_dtype, dense.data, values.size());
    } else {
      CastRegion(tile, from, from_dtype, dense, to_dtype);
    }
    CopyRegion(tile, {tile, dense.data, dense.strides}, to, to_size);
  }
}

}  // namespace

std::optional<Box> NeededOf(const Box& stored, const Box& wanted, const Transform* transform) {
  return transform != nullptr ? transform->frame.Cover(wanted, stored) : Intersect(stored, wanted);
}

void CopyInto(const View& to, DType to_dtype, const ConstView& from, DType from_dtype,
              const Transform* transform) {
  if (transform == nullptr) {
    const std::optional<Box> region = Intersect(from.box, to.box);
    if (region) CastRegion(*region, from, from_dtype, to, to_dtype);
    return;
  }
  for (const ConstView& piece : transform->frame.Split(from)) {
    const std::optional<Box> region = Intersect(piece.box, to.box);
    if (region) ConvertRegion(*region, piece, from_dtype, to, to_dtype, transform->affine);
  }
}

}  // namespace shardkeep
