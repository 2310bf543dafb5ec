#include "tools/convert/copy.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

bool IsWithin(const Location& inner, const Location& outer) {
  std::string folder = outer.Url();
  if (!folder.ends_with('/')) folder += '/';
  return (inner.Url() + "/").starts_with(folder);
}

// A large array that a rule makes is written tile by tile, as if those were its shards. In C order,
// each window of a transposed one would read all its sources. Null for any other leaf.
std::shared_ptr<const Placement> TilesOf(const Leaf& leaf, uint64_t window_bytes) {
  const ZarrArray& zarr = leaf.array.zarr;
  if (!leaf.array.derivation || zarr.bytes() <= window_bytes) return nullptr;
  Placement tiles{zarr.chunk_shape};
  tiles.holders.assign(zarr.grid().size(), {0});
  tiles.goes_by_shard = true;
  return std::make_shared<const Placement>(std::move(tiles));
}

// Of the chunks that the first window of a derived array touches.
uint64_t BytesTouchedByWindow(const ArraySource& source, const StoredAs& stored_as) {
  const ZarrArray& zarr = source.leaf->array.zarr;
  if (zarr.bytes() == 0) return 0;
  const Dims shape =
      SlabShape(zarr.shape, static_cast<int64_t>(kCopyWindowBytes / ItemSize(zarr.dtype)));
  std::array<std::byte, 16> element;  // The largest. Nothing is read, but padding is cleared.
  const WindowPart window{source, {Box::Whole(shape), element.data(), Dims(shape.size(), 0)}};
  uint64_t bytes = 0;
  for (const WindowPart& part : StoredParts({&window, 1})) {
    const Leaf* leaf = stored_as ? stored_as(*part.source.leaf) : part.source.leaf;
    if (leaf == nullptr) continue;
    const ZarrArray& stored = leaf->array.zarr;
    stored.grid().ForEachOverlap(StoredBoxOf(part),
                                 [&](int64_t) { bytes += stored.chunk_bytes(); });
  }
  return bytes;
}

}  // namespace

uint64_t WindowBytesFor(std::span<const ArraySource> sources, const StoredAs& stored_as) {
  const bool rereads = std::ranges::any_of(sources, [&](const ArraySource& source) {
    return source.leaf->array.derivation &&
           BytesTouchedByWindow(source, stored_as) > 2 * kCopyWindowBytes;
  });
  return rereads ? 4 * kCopyWindowBytes : kCopyWindowBytes;
}

Leaf& CopyInput::Add(const Checkpoint& checkpoint, const Leaf& leaf) {
  sources.push_back({&checkpoint, &leaf});
  Leaf& added = contents.leaves.emplace_back(leaf);
  added.array.chunks = std::vector<ChunkRef>();
  return added;
}

void CopyProducer::Fill(std::span<const LeafPart> parts) {
  std::vector<WindowPart> wanted;
  wanted.reserve(parts.size());
  for (const LeafPart& part : parts) wanted.emplace_back(leaves_[part.leaf]).into = part.into;
  reader_.Read(wanted);
}

void SaveFrom(const Location& destination, Contents contents, ArrayProducer& producer,
              const SaveOptions& options, const Progress& on_progress) {
  const uint64_t total = ArrayBytes(contents.leaves);
  const std::string work = "writing " + Printable(BaseName(destination.path));
  std::vector<size_t> item_sizes;
  item_sizes.reserve(contents.leaves.size());
  for (const Leaf& leaf : contents.leaves) item_sizes.push_back(ItemSize(leaf.array.zarr.dtype));
  const auto bytes_of = [&](const Region& region) {
    return Volume(region.box.shape) * item_sizes[region.leaf];
  };

  Placements placements;
  for (const Leaf& leaf : contents.leaves)
    placements.push_back(TilesOf(leaf, producer.window_bytes()));

  Save save(destination, {std::move(contents), std::move(placements)}, options);
  Buffer buffer;
  uint64_t done = 0;
  for (const Window& window : save.Windows(producer.window_bytes())) {
    uint64_t bytes = 0;
    for (const Region& region : window.regions) bytes += bytes_of(region);
    std::byte* next = buffer.Reserve(bytes).data();
    std::vector<LeafPart> parts;
    Sources filled;
    for (const Region& region : window.regions) {
      const View view = DenseView(region.box, next, item_sizes[region.leaf]);
      parts.push_back({region.leaf, view});
      filled[region.leaf].push_back({view.box, view.data, view.strides});
      next += bytes_of(region);
    }
    producer.Fill(parts);
    save.Capture(window.end_block, filled);
    done += bytes;
    if (on_progress) on_progress(work, done, total);
  }
  producer.Finish();
  save.Finish();
}

void CopyLeaves(const Location& destination, CopyInput input, const CopyOptions& options) {
  SK_CHECK(input.sources.size() == input.contents.leaves.size());
  CopyProducer producer(options.window_bytes);
  for (const ArraySource& source : input.sources)
    producer.Add(source, source.leaf->array.zarr.dtype);
  SaveFrom(destination, std::move(input.contents), producer, options.save, options.on_progress);
}

void CheckApart(const Location& source, const Location& destination) {
  if (!IsWithin(destination, source) && !IsWithin(source, destination)) return;
  Fail(ErrorCode::kInvalid,
       "cannot write to {}: it overlaps the source, {}. Name a folder outside it",
       destination.Shown(), source.Shown());
}

}  // namespace shardkeep
