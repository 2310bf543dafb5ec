#include "tools/convert/model_producer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "array/cast.h"
#include "array/to_double.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "rules/derivation.h"
#include "tools/convert/copy.h"

namespace shardkeep {
namespace {

// What one thread copies at a time from memory: a stored chunk's worth.
constexpr uint64_t kFetchedSlabBytes = 2 * kMiB;
// Four steps of bfloat16, which is what two roundings each way can leave of a scaled tie.
constexpr double kScaledTieTolerance = 0x1p-6;

void CopyFetched(const ConstView& fetched, const Box& needed, const WindowPart& part) {
  const std::optional<Box> common = Intersect(fetched.box, needed);
  if (!common) return;
  const DType dtype = part.source.leaf->array.zarr.dtype;
  const auto most = static_cast<int64_t>(kFetchedSlabBytes / ItemSize(dtype));
  const Grid slabs(common->shape, SlabShape(common->shape, most));
  ParallelFor(slabs.size(), ComputeThreads(), [&](size_t i, int /*worker*/) {
    Box slab = slabs.ClippedCell(static_cast<int64_t>(i));
    std::ranges::transform(slab.origin, common->origin, slab.origin.begin(), std::plus());
    CopyInto(part.into, DTypeOf(part), {slab, AddressOf(fetched, slab.origin), fetched.strides},
             dtype, part.transform);
  });
}

Affine AffineOf(const Leaf& leaf) {
  const Derivation* made = leaf.array.derivation.get();
  return made != nullptr ? made->from->inputs[0].transform.affine : Affine{};
}

bool AreClose(DType dtype, const std::byte* a, const std::byte* b, size_t count, double slack) {
  std::vector<double> x(kDoublesBatch);
  std::vector<double> y(kDoublesBatch);
  for (size_t done = 0; done < count; done += kDoublesBatch) {
    const size_t size = std::min(kDoublesBatch, count - done);
    ToDoubles(dtype, a + done * ItemSize(dtype), std::span(x).first(size));
    ToDoubles(dtype, b + done * ItemSize(dtype), std::span(y).first(size));
    for (size_t i = 0; i < size; ++i) {
      if (std::isnan(x[i]) != std::isnan(y[i])) return false;
      if (std::abs(x[i] - y[i]) > kScaledTieTolerance * (std::abs(x[i]) + slack)) return false;
    }
  }
  return true;
}

uint64_t WindowFor(const ModelPlan& plan, const ArraysInMemory& memory) {
  if (!memory.fetch) return WindowBytesFor(plan.sources);
  return WindowBytesFor(plan.sources, [&](const Leaf& taken) {
    const auto staged = memory.staged.find(taken.array.chunks.at(0).file);
    return staged != memory.staged.end() ? staged->second.leaf : nullptr;
  });
}

}  // namespace

ModelProducer::ModelProducer(const ModelPlan& plan, const ArraysInMemory& memory)
    : plan_(plan),
      memory_(memory),
      window_bytes_(WindowFor(plan, memory)),
      reader_(window_bytes_) {}

void ModelProducer::Fill(std::span<const LeafPart> parts) {
  std::vector<WindowPart> wanted;
  wanted.reserve(parts.size());
  for (const auto& [leaf, into] : parts) {
    wanted.push_back({plan_.sources[leaf], into, plan_.contents.leaves[leaf].array.zarr.dtype});
  }
  Read(wanted);
}

void ModelProducer::Read(std::span<const WindowPart> parts) {
  std::vector<WindowPart> in_storage;
  for (WindowPart& part : StoredParts(parts)) {
    if (memory_.fetch && part.source.checkpoint == memory_.tree) {
      const size_t array = part.source.leaf->array.chunks.at(0).file;
      if (!memory_.staged.contains(array)) {
        const Box needed = StoredBoxOf(part);
        memory_.fetch(array, needed,
                      [&](const ConstView& view) { CopyFetched(view, needed, part); });
        continue;
      }
      part.source = memory_.staged.at(array);
    }
    in_storage.push_back(std::move(part));
  }
  reader_.Read(in_storage);
}

void ModelProducer::CheckTies() {
  std::map<std::string, size_t> tensors;
  for (size_t i = 0; i < plan_.sources.size() && !plan_.tied.empty(); ++i) {
    tensors.emplace(NameOf(plan_.contents.leaves[i].path), i);
  }
  for (const TiedLeaf& tied : plan_.tied) {
    if (tensors.contains(tied.name)) CheckTie(tied, tensors[tied.name]);
  }
  reader_.Finish();
}

void ModelProducer::CheckTie(const TiedLeaf& tied, size_t tensor) {
  const ArraySource& first = plan_.sources[tensor];
  const ZarrArray& zarr = plan_.contents.leaves[tensor].array.zarr;
  const size_t item_size = ItemSize(zarr.dtype);
  bool scales = false;
  double slack = 0x1p-14;  // Where float16 turns subnormal.
  for (const Affine& affine : {AffineOf(*first.leaf), AffineOf(tied.leaf)}) {
    scales |= affine.changes_values();
    slack += std::abs(affine.offset / affine.scale);
  }
  const Grid boxes(zarr.shape,
                   SlabShape(zarr.shape, static_cast<int64_t>(window_bytes_ / item_size)));
  Buffer both;
  bool are_equal =
      tied.leaf.array.zarr.dtype == zarr.dtype || CanCast(tied.leaf.array.zarr.dtype, zarr.dtype);
  for (int64_t i = 0; i < boxes.size() && are_equal; ++i) {
    const Box box = boxes.ClippedCell(i);
    const size_t count = Volume(box.shape);
    std::byte* a = both.Reserve(2 * count * item_size).data();
    std::byte* b = a + count * item_size;
    Read(std::vector<WindowPart>{
        {first, DenseView(box, a, item_size), zarr.dtype},
        {{first.checkpoint, &tied.leaf}, DenseView(box, b, item_size), zarr.dtype}});
    are_equal = scales ? AreClose(zarr.dtype, a, b, count, slack)
                       : std::memcmp(a, b, count * item_size) == 0;
  }
  if (are_equal) return;
  const auto origin = [](const Leaf& leaf) {
    const Derivation* made = leaf.array.derivation.get();
    return made != nullptr ? fmt::format("{} by {}", InputsText(*made->from), made->from->rule)
                           : fmt::format("{}: {}", Shown(leaf.path), Describe(leaf));
  };
  Fail(
      ErrorCode::kMismatch,
      "two leaves make {}, but their values differ, so an export would leave one out:\n  {}\n  {}\n"
      "Give each a tensor of its own, or select only one and drop the other's rule",
      Printable(tied.name), origin(*first.leaf), origin(tied.leaf));
}

}  // namespace shardkeep
