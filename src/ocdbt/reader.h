// Lists the keys of an OCDBT store (see table.h) and where their values are, without reading the
// values in data files. It is used to open checkpoints from Orbax's files, damaged ones included.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ocdbt/table.h"
#include "store/location.h"

namespace shardkeep::ocdbt {

// A range of keys that is unknown, because the manifest or node that lists it cannot be read.
struct Gap {
  std::string first_key;
  std::optional<std::string> end_key;  // Excluded. Nothing if the range has no end.
  std::string file;                    // The file at fault, relative to the store's directory.
  std::string reason;                  // Follows the file's name: "is missing".

  // Whether a key that starts with `prefix` could be in the range.
  bool Touches(std::string_view prefix) const;
};

struct Index {
  Table table;  // Its paths are as stored: they may name no file, or leave the directory.
  std::vector<Gap> gaps;
};

// Whether a file of this name shows that its folder is a store.
bool IsManifestName(std::string_view name);

// The keys of the newest version of the store in `directory`. What is missing or damaged becomes a
// gap and the rest is kept, so only a failure of the storage itself, or of the Budget, is thrown.
Index ReadIndex(const Location& directory);

}  // namespace shardkeep::ocdbt
