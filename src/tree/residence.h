#pragma once

#include <cstdint>

namespace shardkeep {

// Where the shards of an array live, which decides how a save gets them and a load delivers them.
enum class Residence : uint8_t {
  kHost,    // In memory that the core can read and fill where it is, as on the CPU.
  kDevice,  // Behind a transfer. A large shard is moved in pieces.
  // In a device's host memory, such as "pinned_host". Getting at a shard may copy it, but it is
  // never cut: XLA can hang when it slices such an array.
  kOffloaded,
};

}  // namespace shardkeep
