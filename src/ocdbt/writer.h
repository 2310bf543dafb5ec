#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "ocdbt/table.h"

namespace shardkeep::ocdbt {

struct EncodedStore {
  std::string manifest;
  std::string nodes;  // Empty if there are no keys.
};

// Encodes a store of one version, whose B-tree nodes all go into the file `nodes_path` and hold
// about `node_bytes` each. The result depends on the arguments alone. Does no I/O.
// A key above the format's limit of 65535 bytes is kInvalid.
EncodedStore EncodeStore(const Table& table, const std::string& nodes_path, int64_t time_ns,
                         uint64_t node_bytes = 4 * kMiB);

}  // namespace shardkeep::ocdbt
