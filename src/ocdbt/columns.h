// Encodes and decodes what OCDBT's manifests and nodes are made of: columns of numbers and of
// names, and the table of data files, to which the rest refers by position.

#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "ocdbt/bounds.h"

namespace shardkeep::ocdbt {

// OCDBT stores its records by column: one field of every record, then the next field.

using Column = std::vector<uint64_t>;

// `count` varints, each at most `limit`.
Column ReadColumn(ByteReader& in, size_t count,
                  uint64_t limit = std::numeric_limits<uint64_t>::max());

// Names are front-coded: each is a prefix of the one before it and a tail. Their lengths come
// first and their tails later, and another column may lie between the two.
class NameWriter {
 public:
  // Writes the lengths. `names` must outlive this object.
  NameWriter(std::span<const std::string_view> names, ByteWriter& out);
  void WriteTails(ByteWriter& out) const;

 private:
  std::vector<std::string_view> tails_;
};

class NameReader {
 public:
  // Reads the lengths of `count` names.
  NameReader(ByteReader& in, size_t count);
  // The whole names, each after `prefix`.
  std::vector<std::string> ReadTails(ByteReader& in, std::string_view prefix) const;

 private:
  Column shared_;
  Column tail_sizes_;
};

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
std::vector<FileName> ReadFileTable(ByteReader& in, std::string_view inherited);

// A column of indices into `files`.
Column ReadFileColumn(ByteReader& in, size_t count, const std::vector<FileName>& files);

}  // namespace shardkeep::ocdbt
