#include "record/record_check.h"

#include <algorithm>
#include <unordered_map>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/json_cursor.h"
#include "base/text.h"
#include "record/record.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

// `what` names it in the error.
void CheckJson(const std::string& text, std::string_view what) {
  try {
    JsonCursor in(text);
    in.Skip();
    in.ExpectEnd();
  } catch (const Error& error) {
    throw Explained(error, fmt::format("in {}, ", what));
  }
}

// As Python's `hex` gives it.
bool IsHexInteger(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return text.size() > 2 && text.starts_with("0x") &&
         text.find_first_not_of("0123456789abcdef", 2) == std::string_view::npos;
}

bool SuitsItsForm(const Array& array) {
  const ZarrArray& zarr = array.zarr;
  if (!array.key_impl.empty() && (zarr.dtype != DType::kUint32 || zarr.shape.empty())) return false;
  if (array.form == ArrayForm::kBytes) return zarr.dtype == DType::kUint8 && zarr.shape.size() == 1;
  return array.form == ArrayForm::kNumpy || array.form == ArrayForm::kJax || zarr.shape.empty();
}

void CheckArray(const Leaf& leaf) {
  const Array& array = leaf.array;
  if (!SuitsItsForm(array)) {
    Fail(ErrorCode::kCorrupt, "the type or shape of {} does not suit its form", Shown(leaf.path));
  }
  const Codecs& codecs = array.zarr.codecs;
  if (std::ssize(codecs) - std::ranges::count(codecs, Codec::Kind::kCrc32c, &Codec::kind) > 1) {
    Fail(ErrorCode::kCorrupt, "{} is compressed twice", Shown(leaf.path));
  }
  const int64_t count = array.zarr.grid().size();
  // Indices ascend, so this shows that each is there.
  if (std::ssize(array.chunks) != count || (count > 0 && array.chunks.back().index != count - 1)) {
    Fail(ErrorCode::kCorrupt, "it does not list every chunk of {}", Shown(leaf.path));
  }
}

// No chunk is empty, and those of a file take no more than all of it, if tied leaves count once. So
// reading them all costs a bounded number of times as much as reading the files.
void CheckChunkPlaces(const Contents& record, const std::vector<size_t>& originals) {
  std::unordered_map<std::string_view, uint64_t> taken_by_path;
  std::vector<uint64_t*> taken;
  taken.reserve(record.files.size());
  for (const DataFile& file : record.files) taken.push_back(&taken_by_path[file.path]);

  for (size_t i = 0; i < record.leaves.size(); ++i) {
    const Leaf& leaf = record.leaves[i];
    const bool has_checksums = !leaf.array.zarr.codecs.empty() &&
                               leaf.array.zarr.codecs.back().kind == Codec::Kind::kCrc32c;
    const std::string_view item = ItemOf(record, leaf);
    for (const ChunkRef& chunk : leaf.array.chunks) {
      const DataFile* file = chunk.file < taken.size() ? &record.files[chunk.file] : nullptr;
      if (file == nullptr || chunk.offset + chunk.length + chunk.padding > file->size ||
          !(item.empty() || (file->path.starts_with(item) && file->path[item.size()] == '/'))) {
        Fail(ErrorCode::kCorrupt, "a chunk of {} lies outside the data files", Shown(leaf.path));
      }
      if (originals[i] == i) *taken[chunk.file] += chunk.length;
      if (chunk.length <= (has_checksums ? kCrcBytes : 0) || *taken[chunk.file] > file->size) {
        Fail(ErrorCode::kCorrupt, "a chunk of {} is empty, or overlaps another", Shown(leaf.path));
      }
    }
  }
}

}  // namespace

void CheckRecord(const Contents& record, const std::vector<size_t>& originals) {
  if (!IsItemName(record.id)) Fail(ErrorCode::kCorrupt, "its id is not a file name");
  if (!record.metadata.empty()) CheckJson(record.metadata, "its metadata");
  if (!record.metrics.empty()) CheckJson(record.metrics, "its metrics");
  for (const Leaf& leaf : record.leaves) {
    if (record.has_items && (leaf.path.empty() || !IsItemName(leaf.path[0].text()))) {
      Fail(ErrorCode::kCorrupt, "{} is in no item", Shown(leaf.path));
    }
    if (leaf.path.empty() && record.leaves.size() > 1) {
      Fail(ErrorCode::kCorrupt, "one of its leaves is the whole tree, and there are others");
    }
    if (leaf.kind == LeafKind::kInteger && !IsHexInteger(leaf.text)) {
      Fail(ErrorCode::kCorrupt, "{} is not a hexadecimal integer", Shown(leaf.path));
    }
    if (leaf.kind == LeafKind::kJson) CheckJson(leaf.text, Shown(leaf.path));
    if (leaf.kind == LeafKind::kArray) CheckArray(leaf);
  }
  CheckChunkPlaces(record, originals);
}

}  // namespace shardkeep
