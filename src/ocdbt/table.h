// The contents of an OCDBT store, in memory. OCDBT is TensorStore's key-value format, in which
// Orbax keeps arrays: a manifest file points to a B-tree, whose leaves hold each value or its place
// in a data file. Start with reader.h and writer.h; the other headers here encode the parts.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep::ocdbt {

inline constexpr std::string_view kManifestName = "manifest.ocdbt";

// Where a value lives: in its B-tree node, or in a range of a data file.
struct Value {
  std::optional<std::string> inline_bytes;
  uint32_t file = 0;  // Indexes Table::files.
  uint64_t offset = 0;
  uint64_t length = 0;

  uint64_t size() const { return inline_bytes ? inline_bytes->size() : length; }
};

struct Entry {
  std::string key;
  Value value;
};

// The keys of a store, and the data files that they point into.
struct Table {
  std::vector<std::string> files;  // Relative to the store's directory.
  std::vector<Entry> entries;      // In byte order of their distinct keys.
};

}  // namespace shardkeep::ocdbt
