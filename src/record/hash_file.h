// An incremental save reuses the chunks that have not changed since the previous step. To find
// them, each process leaves a hash file beside its data files, which lists the hash and the place
// of each chunk. This header encodes and decodes that file.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash128.h"
#include "tree/tree.h"

namespace shardkeep {

// What one process stored for one item of an incremental step. Only the next save reads it.
struct HashFile {
  struct File {
    uint64_t number = 0;  // As in its name.
    uint64_t size = 0;
    std::string stamp;  // Changes when the file is written to or replaced.
  };
  struct Chunk {
    uint64_t place = 0;  // A hash of which chunk of which array it is, and of how it is encoded.
    Hash128 hash;        // Of all that, and of its elements.
    ChunkRef stored;     // `file` indexes `files`, and `index` is not kept.
  };

  std::vector<File> files;
  std::vector<Chunk> chunks;
};

std::string EncodeHashFile(const HashFile& hashes);

// Damage is kCorrupt. Every chunk of the result lies within its file, and has room for a checksum.
HashFile DecodeHashFile(std::string_view bytes);

}  // namespace shardkeep
