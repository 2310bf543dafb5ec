#include "rules/derivation.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

Dims InInputOrder(const Dims& values, const std::vector<size_t>& order) {
  Dims ordered;
  for (const size_t factor : order) ordered.push_back(values[factor]);
  return ordered;
}

}  // namespace

std::vector<InputPart> InputsOf(const Derivation& derivation, const View& into, size_t item_size) {
  const RuleInputs& from = *derivation.from;
  ZeroOutside(into, derivation.frame.Shape(), item_size);
  const Grid stack(from.counts, Dims(from.counts.size(), 1));
  const size_t joined = from.inputs.size() / stack.size();
  std::vector<InputPart> parts;
  for (const View& piece : derivation.frame.Split(into)) {
    const View view{
        {InInputOrder(piece.box.origin, from.order), InInputOrder(piece.box.shape, from.order)},
        piece.data,
        InInputOrder(piece.strides, from.order)};
    Box positions = from.inputs[0].transform.frame.CoverInStack(view.box);
    positions.origin.resize(from.counts.size());
    positions.shape.resize(from.counts.size());
    stack.ForEachOverlap(positions, [&](int64_t index) {
      for (size_t part = 0; part < joined; ++part) {
        const RuleInputs::Input& input = from.inputs[index * joined + part];
        const Box whole = Box::Whole(input.leaf.array.zarr.shape);
        if (NeededOf(whole, view.box, &input.transform)) parts.push_back({&input, view});
      }
    });
  }
  return parts;
}

Dims TileShape(const Derivation& derivation, int64_t elements) {
  const Frame& frame = derivation.frame;
  const std::vector<size_t>& order = derivation.from->order;
  Dims tile = frame.Shape();
  for (int64_t& extent : tile) extent = std::max<int64_t>(extent, 1);
  const std::vector<Box> pieces = frame.Split(Box::Whole(tile));
  if (pieces.empty()) return tile;
  Box slab = std::ranges::max(pieces, {}, [](const Box& box) { return Volume(box.shape); });
  const Dims extents = SlabShape(InInputOrder(slab.shape, order), elements);
  for (size_t i = 0; i < order.size(); ++i) slab.shape[order[i]] = extents[i];
  return frame.Cover(slab, Box::Whole(tile)).value_or(Box::Whole(tile)).shape;
}

void Resize(Leaf& leaf, const Dims& shape) {
  Array& array = leaf.array;
  SK_CHECK(shape.size() == array.zarr.shape.size());
  if (!array.derivation) {
    std::vector<Dims> factors;
    RuleInputs from{.rule = "resize=\"keep\""};
    for (const int64_t extent : array.zarr.shape) {
      from.order.push_back(factors.size());
      factors.push_back({extent});
    }
    const Frame frame{std::make_shared<const std::vector<Dims>>(std::move(factors)),
                      Box::Whole(array.zarr.shape)};
    from.inputs.push_back({leaf, {frame}});
    array.derivation = std::make_shared<const Derivation>(
        Derivation{std::make_shared<const RuleInputs>(std::move(from)), frame});
  }
  array.zarr.shape = shape;
  array.chunks.clear();
  array.tie = 0;
}

std::string InputsText(const RuleInputs& from) {
  const int64_t stacked = Volume(from.counts);
  const size_t joined = from.inputs.size() / stacked;
  std::vector<std::string> parts;
  for (size_t part = 0; part < joined; ++part) {
    const Leaf& first = from.inputs[part].leaf;
    const Leaf& last = from.inputs[from.inputs.size() - joined + part].leaf;
    const std::string name = Printable(NameOf(first.path));
    parts.push_back(stacked == 1
                        ? fmt::format("{}: {}", name, Describe(first))
                        : fmt::format("{} ... {}: {} of {}", name, Printable(NameOf(last.path)),
                                      stacked, Describe(first)));
  }
  return Abridged(parts, parts.size(), " and ");
}

}  // namespace shardkeep
