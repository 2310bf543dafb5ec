#include "tools/copy.h"

#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "tools/listing.h"

namespace shardkeep {
namespace {

bool IsWithin(const Location& inner, const Location& outer) {
  std::string folder = outer.Url();
  if (!folder.ends_with('/')) folder += '/';
  return (inner.Url() + "/").starts_with(folder);
}

uint64_t BytesOf(const Region& region, const std::vector<ArraySource>& sources) {
  return Volume(region.box.shape) * ItemSize(sources[region.leaf].leaf->array.zarr.dtype);
}

}  // namespace

Leaf& CopyInput::Add(const Checkpoint& checkpoint, const Leaf& leaf) {
  sources.push_back({&checkpoint, &leaf});
  Leaf& added = contents.leaves.emplace_back(leaf);
  added.array.chunks = std::vector<ChunkRef>();
  return added;
}

void CopyLeaves(const Location& destination, CopyInput input, const CopyOptions& options) {
  SK_CHECK(input.sources.size() == input.contents.leaves.size());
  const uint64_t total = ArrayBytes(input.contents.leaves);
  const std::string work = "writing " + Printable(BaseName(destination.path));
  Save save(destination, {std::move(input.contents)}, options.save);
  WindowReader reader(options.window_bytes);
  Buffer buffer;
  uint64_t done = 0;
  for (const Window& window : save.Windows(options.window_bytes)) {
    uint64_t bytes = 0;
    for (const Region& region : window.regions) bytes += BytesOf(region, input.sources);
    std::byte* next = buffer.Reserve(bytes).data();
    std::vector<WindowPart> parts;
    Sources filled;
    for (const Region& region : window.regions) {
      const ArraySource& source = input.sources[region.leaf];
      const View view = DenseView(region.box, next, ItemSize(source.leaf->array.zarr.dtype));
      parts.push_back({source, view});
      filled[region.leaf].push_back({view.box, view.data, view.strides});
      next += BytesOf(region, input.sources);
    }
    reader.Read(parts);
    save.Capture(window, filled);
    done += bytes;
    if (options.on_progress) options.on_progress(work, done, total);
  }
  reader.Finish();
  save.Finish();
}

void CheckApart(const Location& source, const Location& destination) {
  if (!IsWithin(destination, source) && !IsWithin(source, destination)) return;
  Fail(ErrorCode::kInvalid,
       "cannot write to {}: it overlaps the source, {}. Name a folder outside it",
       destination.Shown(), source.Shown());
}

}  // namespace shardkeep
