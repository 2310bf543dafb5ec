#include "load/window_part.h"

#include <map>
#include <utility>

#include "rules/derivation.h"

namespace shardkeep {

DType DTypeOf(const WindowPart& part) {
  return part.dtype.value_or(part.source.leaf->array.zarr.dtype);
}

std::vector<WindowPart> StoredParts(std::span<const WindowPart> parts) {
  std::vector<WindowPart> stored;
  stored.reserve(parts.size());
  for (const WindowPart& part : parts) {
    const Derivation* derivation = part.source.leaf->array.derivation.get();
    if (derivation == nullptr) {
      stored.push_back(part);
      continue;
    }
    const DType dtype = DTypeOf(part);
    for (auto& [input, into] : InputsOf(*derivation, part.into, ItemSize(dtype))) {
      stored.push_back(
          {{part.source.checkpoint, &input->leaf}, std::move(into), dtype, &input->transform});
    }
  }
  return stored;
}

Box StoredBoxOf(const WindowPart& part) {
  if (part.transform == nullptr) return part.into.box;
  const Box whole = Box::Whole(part.source.leaf->array.zarr.shape);
  return NeededOf(whole, part.into.box, part.transform).value();
}

std::vector<ReadRequest> RequestsFor(std::span<const WindowPart> parts) {
  std::vector<ReadRequest> requests;
  // Each rule has its own copies of the leaves that it takes, so a leaf implies its transform.
  std::map<std::pair<const Leaf*, DType>, size_t> numbers;
  for (const WindowPart& part : parts) {
    const auto [number, is_new] =
        numbers.try_emplace({part.source.leaf, DTypeOf(part)}, requests.size());
    if (is_new) {
      requests.push_back(
          {.leaf = part.source.leaf, .dtype = DTypeOf(part), .transform = part.transform});
    }
    requests[number->second].into.push_back(part.into);
  }
  return requests;
}

}  // namespace shardkeep
