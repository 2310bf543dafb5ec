// The input is a file of hashes, whose checksum is then corrected.

#include "base/crc32c.h"
#include "base/error.h"
#include "harness.h"
#include "record/hash_file.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  const HashFile hashes = DecodeHashFile(WithChecksumsFixed(std::string(input)));
  for (const HashFile::Chunk& chunk : hashes.chunks) {
    const ChunkRef& stored = chunk.stored;
    SK_CHECK(stored.length >= kCrcBytes);
    SK_CHECK(stored.offset + stored.length <= hashes.files.at(stored.file).size);
  }
  Require([&] { DecodeHashFile(EncodeHashFile(hashes)); });
}

}  // namespace shardkeep::fuzz
