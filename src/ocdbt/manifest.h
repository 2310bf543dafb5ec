// Encodes and decodes the manifest, the entry point of an OCDBT store, which says where the root of
// the B-tree is. The reader decodes it first, and the writer encodes it last.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ocdbt/node.h"

namespace shardkeep::ocdbt {

// The top of a B-tree.
struct Root {
  FileName file;
  uint8_t height = 0;
  NodeRef node;
};

// What a manifest says about the newest version. Older versions are of no use to a checkpoint.
struct Manifest {
  // If so, it says nothing more: the newest version is in the highest `manifest.<16 hex digits>`.
  bool numbered = false;
  std::optional<Root> root;  // Nothing if there are no keys.
  int64_t time_ns = 0;
};

// A manifest of one version, with the settings that Orbax uses.
std::string EncodeManifest(const std::optional<Root>& root, int64_t time_ns);

// Damage is kCorrupt.
Manifest DecodeManifest(std::string_view stored);

}  // namespace shardkeep::ocdbt
