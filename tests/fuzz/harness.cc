#include "harness.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "base/crc32c.h"
#include "base/error.h"
#include "load/read.h"
#include "support/memory_store.h"
#include "terminal/tree_text.h"

namespace shardkeep::fuzz {
namespace {

constexpr std::string_view kFileMark = "\n@@@";
constexpr std::string_view kOcdbtMagicStart = "\x0c\xdb";

void FixChecksum(std::string& bytes, size_t start, size_t size) {
  const uint32_t crc = Crc32c(std::string_view(bytes).substr(start, size - kCrcBytes));
  std::memcpy(&bytes[start + size - kCrcBytes], &crc, kCrcBytes);
}

}  // namespace

void Tolerate(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    SK_CHECK(error.code() != ErrorCode::kStorage);
  }
}

void Require(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

std::string WithChecksumsFixed(std::string bytes) {
  if (bytes.starts_with("SHARDKEEP")) FixChecksum(bytes, 0, bytes.size());
  constexpr size_t kHeadBytes = 4 + 8;
  for (size_t at = bytes.find(kOcdbtMagicStart); at != std::string::npos;
       at = bytes.find(kOcdbtMagicStart, at + 1)) {
    if (bytes.size() - at < kHeadBytes) break;
    const uint64_t size = ByteReader(std::string_view(bytes).substr(at + 4)).U64();
    if (size > kHeadBytes && size <= bytes.size() - at) FixChecksum(bytes, at, size);
  }
  return bytes;
}

Location Unpack(std::string_view archive) {
  // A bucket takes any path, and one thread keeps runs repeatable.
  Location top{MemoryStore::Create({.traits = {.abilities = kBucketAbilities, .parallelism = 1}}),
               "top"};
  for (size_t at = archive.find(kFileMark); at != std::string_view::npos;) {
    const size_t start = at + kFileMark.size();
    at = archive.find(kFileMark, start);
    const std::string_view file = archive.substr(start, at - start);
    const std::string_view path = file.substr(0, file.find('\n'));
    if (path.size() == file.size() || !StaysInside(path)) continue;
    try {
      top.store->Put((top / path).path,
                     WithChecksumsFixed(std::string(file.substr(path.size() + 1))),
                     PutMode::kReplace);
    } catch (const Error&) {
      continue;  // The store has no place for such a path.
    }
  }
  return top;
}

void Exercise(const Checkpoint& checkpoint) {
  TreeText(checkpoint, {.rows = 100}, {});
  std::vector<ReadRequest> requests;
  for (const Leaf& leaf : checkpoint.leaves) {
    SK_CHECK(leaf.lost.empty() || std::ranges::any_of(checkpoint.problems, &Problem::loses_data));
    if (leaf.kind != LeafKind::kArray || !leaf.lost.empty()) continue;
    for (const ChunkRef& chunk : leaf.array.chunks) {
      const uint64_t size = checkpoint.files.at(chunk.file).size;
      SK_CHECK(chunk.length <= size && chunk.offset <= size - chunk.length);
    }
    const ZarrArray& zarr = leaf.array.zarr;
    if (zarr.bytes() > kSmallBytes || zarr.chunk_bytes() > kSmallBytes) continue;
    requests.push_back({.leaf = &leaf, .visit = [](const ConstView&) {}});
  }
  ReadArrays(checkpoint, requests, {.on_damage = [](size_t, const Error&) {}});
}

}  // namespace shardkeep::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkeep::fuzz::Tolerate([&] {
    shardkeep::fuzz::TestInput({reinterpret_cast<const char*>(data), size});
  });
  return 0;
}
