// The list of data files inside an OCDBT manifest or node. The rest of that manifest or node refers
// to a file by its position in the list.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ocdbt/columns.h"

namespace shardkeep::ocdbt {

// A data file, as a manifest or a node names it.
struct FileName {
  std::string path;  // Relative to the store's directory. It may point anywhere: check it.
  // A node in this file names its own files relative to this much of `path`.
  size_t base_size = 0;

  std::string_view base() const { return std::string_view(path).substr(0, base_size); }
};

// Writes paths with empty bases.
void WriteFileTable(std::span<const std::string_view> paths, ByteWriter& out);

// `inherited` is the base of the file that holds the table.
std::vector<FileName> ReadFileTable(ByteReader& in, std::string_view inherited,
                                    Allowance& allowance);

// A column of indices into `files`.
Column ReadFileColumn(ByteReader& in, size_t count, const std::vector<FileName>& files);

}  // namespace shardkeep::ocdbt
