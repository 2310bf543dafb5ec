// Builds the manifest and the B-tree of an OCDBT store (see table.h) over values that already lie
// in data files. This is how Orbax comes to find the chunks that a save has written.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ocdbt/table.h"

namespace shardkeep::ocdbt {

struct EncodedStore {
  std::string manifest;
  std::string nodes;  // Empty if there are no keys.
};

// The keys of a store, made a batch at a time so that they are never all in memory.
struct Batches {
  std::vector<std::string> files;  // As in a Table.
  size_t count = 0;
  // Called from several threads. Keys are distinct, and ascend within a batch and from each to the
  // next.
  std::function<std::vector<Entry>(size_t batch)> make;
};

// Encodes a store of one version, whose B-tree nodes all go into the file `nodes_path` and hold
// about `node_bytes` each. The result depends on the arguments alone. Does no I/O.
// A key above the format's limit of 65535 bytes is kInvalid.
EncodedStore EncodeStore(const Batches& batches, const std::string& nodes_path, int64_t time_ns,
                         uint64_t node_bytes = 4 * kMiB);

}  // namespace shardkeep::ocdbt
