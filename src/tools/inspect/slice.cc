#include "tools/inspect/slice.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

std::string_view Trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Negative positions count from the end.
int64_t Position(std::string_view text, int64_t extent) {
  int64_t position = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), position);
  if (error != std::errc() || end != text.end()) {
    Fail(ErrorCode::kInvalid,
         "\"{}\" is not an index. A slice looks like [0, 2:8, :], and has no steps",
         Printable(text));
  }
  return position < 0 ? position + extent : position;
}

int64_t Bound(std::string_view text, int64_t extent, int64_t otherwise) {
  return text.empty() ? otherwise : std::clamp<int64_t>(Position(text, extent), 0, extent);
}

void Narrow(std::string_view entry, size_t axis, Slice& slice) {
  int64_t& extent = slice.box.shape[axis];
  int64_t& start = slice.box.origin[axis];
  if (const size_t colon = entry.find(':'); colon != std::string_view::npos) {
    start = Bound(Trimmed(entry.substr(0, colon)), extent, 0);
    extent = std::max(start, Bound(Trimmed(entry.substr(colon + 1)), extent, extent)) - start;
    return;
  }
  start = Position(entry, extent);
  if (start < 0 || start >= extent) {
    Fail(ErrorCode::kInvalid, "the index {} is outside axis {}, whose size is {}", entry, axis,
         extent);
  }
  extent = 1;
  slice.kept[axis] = false;
}

}  // namespace

Dims Slice::Kept(const Dims& extents) const {
  Dims result;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (kept[axis]) result.push_back(extents[axis]);
  }
  return result;
}

Slice ParseSlice(std::string_view text, const Dims& shape) {
  std::vector<std::string_view> entries;
  while (!Trimmed(text).empty()) {
    const size_t comma = std::min(text.find(','), text.size());
    entries.push_back(Trimmed(text.substr(0, comma)));
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  if (auto dots = std::ranges::find(entries, "..."); dots != entries.end()) {
    dots = entries.erase(dots);
    entries.insert(dots, shape.size() - std::min(shape.size(), entries.size()), ":");
  }
  if (entries.size() > shape.size()) {
    Fail(ErrorCode::kInvalid, "the slice has {}, but the array's shape is {}",
         Counted(entries.size(), "index", "indices"), ShapeText(shape));
  }
  Slice slice{Box::Whole(shape), std::vector<bool>(shape.size(), true)};
  for (size_t axis = 0; axis < entries.size(); ++axis) Narrow(entries[axis], axis, slice);
  return slice;
}

}  // namespace shardkeep
