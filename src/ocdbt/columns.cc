#include "ocdbt/columns.h"

#include <algorithm>
#include <utility>

#include "base/budget.h"
#include "base/error.h"

namespace shardkeep::ocdbt {
namespace {

// What a decoded record takes besides its name.
constexpr uint64_t kRecordBytes = 128;

}  // namespace

Column ReadColumn(ByteReader& in, size_t count, uint64_t limit) {
  Column column;
  Budget::Spend(sizeof(uint64_t) * std::min(count, in.remaining()));
  column.reserve(std::min(count, in.remaining()));
  while (column.size() < count) column.push_back(in.Bounded(limit));
  return column;
}

NameWriter::NameWriter(std::span<const std::string_view> names, ByteWriter& out)
    : tails_(names.begin(), names.end()) {
  for (size_t i = 1; i < names.size(); ++i) {
    const size_t shared = std::ranges::mismatch(names[i], names[i - 1]).in1 - names[i].begin();
    out.Varint(shared);
    tails_[i].remove_prefix(shared);
  }
  for (const std::string_view tail : tails_) out.Varint(tail.size());
}

void NameWriter::WriteTails(ByteWriter& out) const {
  for (const std::string_view tail : tails_) out.Raw(tail);
}

NameReader::NameReader(ByteReader& in, size_t count) {
  if (count == 0) return;
  shared_ = ReadColumn(in, count - 1, kMaxNameBytes);
  shared_.insert(shared_.begin(), 0);
  tail_sizes_ = ReadColumn(in, count, kMaxNameBytes);
}

std::vector<std::string> NameReader::ReadTails(ByteReader& in, std::string_view prefix) const {
  uint64_t total = 0;
  uint64_t size = 0;
  for (size_t i = 0; i < shared_.size(); ++i) {
    if (shared_[i] > size) Fail(ErrorCode::kCorrupt, "a name shares more than its neighbour has");
    size = shared_[i] + tail_sizes_[i];
    if (prefix.size() + size > kMaxNameBytes) {
      Fail(ErrorCode::kCorrupt, "a name is longer than the limit of {} bytes", kMaxNameBytes);
    }
    total += prefix.size() + size + kRecordBytes;
  }
  Budget::Spend(total);

  std::vector<std::string> names;
  names.reserve(shared_.size());
  std::string name(prefix);
  for (size_t i = 0; i < shared_.size(); ++i) {
    name.resize(prefix.size() + shared_[i]);
    names.push_back(name.append(in.Raw(tail_sizes_[i])));
  }
  return names;
}

void WriteFileTable(std::span<const std::string_view> paths, ByteWriter& out) {
  out.Varint(paths.size());
  const NameWriter names(paths, out);
  for (size_t i = 0; i < paths.size(); ++i) out.Varint(0);
  names.WriteTails(out);
}

std::vector<FileName> ReadFileTable(ByteReader& in, std::string_view inherited) {
  const size_t count = in.Bounded(kMaxNodeEntries);
  const NameReader names(in, count);
  const Column base_sizes = ReadColumn(in, count, kMaxNameBytes);
  std::vector<FileName> files;
  for (std::string& path : names.ReadTails(in, inherited)) {
    const size_t base_size = inherited.size() + base_sizes[files.size()];
    if (base_size > path.size()) Fail(ErrorCode::kCorrupt, "a path is shorter than its base");
    files.push_back({std::move(path), base_size});
  }
  return files;
}

Column ReadFileColumn(ByteReader& in, size_t count, const std::vector<FileName>& files) {
  if (count > 0 && files.empty()) Fail(ErrorCode::kCorrupt, "it refers to a file but names none");
  return ReadColumn(in, count, files.size() - 1);
}

}  // namespace shardkeep::ocdbt
