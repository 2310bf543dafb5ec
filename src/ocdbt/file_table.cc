#include "ocdbt/file_table.h"

#include <utility>

namespace shardkeep::ocdbt {

void WriteFileTable(std::span<const std::string_view> paths, ByteWriter& out) {
  out.Varint(paths.size());
  const NameWriter names(paths, out);
  for (size_t i = 0; i < paths.size(); ++i) out.Varint(0);
  names.WriteTails(out);
}

std::vector<FileName> ReadFileTable(ByteReader& in, std::string_view inherited,
                                    Allowance& allowance) {
  const size_t count = in.Bounded(kMaxNodeEntries);
  const NameReader names(in, count);
  const Column base_sizes = ReadColumn(in, count, kMaxNameBytes);
  std::vector<FileName> files;
  for (std::string& path : names.ReadTails(in, inherited, allowance)) {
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
