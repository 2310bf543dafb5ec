// Encodes and decodes the columns of numbers and names from which OCDBT's manifests, nodes and file
// tables are made.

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
  std::vector<std::string> ReadTails(ByteReader& in, std::string_view prefix,
                                     Allowance& allowance) const;

 private:
  Column shared_;
  Column tail_sizes_;
};

}  // namespace shardkeep::ocdbt
