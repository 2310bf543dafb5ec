#include "ocdbt/manifest.h"

#include <limits>
#include <vector>

#include "base/crc32c.h"
#include "base/error.h"
#include "ocdbt/envelope.h"

namespace shardkeep::ocdbt {
namespace {

// The format's values: the size of a store's identifier, and the codes for the two kinds of
// manifest and for zstd.
constexpr uint64_t kUuidBytes = 16;
constexpr uint64_t kSingleKind = 0;
constexpr uint64_t kNumberedKind = 1;
constexpr uint64_t kZstd = 1;
// Bounds a count that is read from a manifest which may be damaged.
constexpr uint64_t kMaxVersions = uint64_t{1} << 16;
// The offset and the length of the root of an empty tree.
constexpr uint64_t kNowhere = std::numeric_limits<uint64_t>::max();

// These only steer later writers, but TensorStore refuses a store whose settings are not the ones
// that its caller names.
void WriteSettings(ByteWriter& out) {
  out.Varint(kSingleKind);
  out.Varint(1024);         // The largest inline value.
  out.Varint(100'000'000);  // The largest node.
  out.U8(4);                // Log2 of the arity of the version tree.
  out.Varint(kZstd);
  out.U32(0);  // The level.
}

// Returns the kind of manifest.
uint64_t ReadSettings(ByteReader& in) {
  const uint64_t kind = in.Bounded(kNumberedKind);
  in.Varint();
  in.Varint();
  in.U8();
  if (in.Bounded(kZstd) == kZstd) in.U32();
  return kind;
}

void SkipOlderVersions(ByteReader& in) {
  // Each reference to older versions has five varints, a time of 8 bytes and a height of 1.
  constexpr size_t kVarintColumns = 5;
  constexpr size_t kTimeAndHeightBytes = 8 + 1;
  const size_t count = in.Bounded(kMaxVersions);
  ReadColumn(in, kVarintColumns * count);
  in.Raw(kTimeAndHeightBytes * count);
}

}  // namespace

std::string EncodeManifest(const std::optional<Root>& root, int64_t time_ns) {
  const Root top = root.value_or(Root{.node = {.offset = kNowhere, .length = kNowhere}});
  const std::string_view path = top.file.path;
  ByteWriter out;
  // The store's identifier is derived, not random, so that a lost manifest can be made again.
  out.U64(time_ns);
  out.U32(Crc32c(path));
  out.U32(static_cast<uint32_t>(top.node.tree_bytes));
  WriteSettings(out);
  WriteFileTable({&path, 1}, out);
  out.Varint(1);  // One version,
  out.Varint(1);  // which is generation 1.
  out.U8(top.height);
  WriteNodeRefs({&top.node, 1}, out);
  out.U64(time_ns);
  out.Varint(0);  // No older versions.
  return Seal(Magic::kManifest, out.view());
}

Manifest DecodeManifest(std::string_view stored) {
  const std::string body = Unseal(Magic::kManifest, stored);
  ByteReader in(body);
  in.Raw(kUuidBytes);
  Manifest manifest;
  manifest.numbered = ReadSettings(in) == kNumberedKind;
  if (!manifest.numbered) {
    const std::vector<FileName> files = ReadFileTable(in, "");
    const size_t count = in.Bounded(kMaxVersions);
    if (count == 0) Fail(ErrorCode::kCorrupt, "it lists no version");
    ReadColumn(in, count);  // Generations.
    const auto height = static_cast<uint8_t>(in.Raw(count).back());
    std::vector<NodeRef> roots(count);
    ReadNodeRefs(in, files, roots);
    for (size_t i = 0; i < count; ++i) manifest.time_ns = static_cast<int64_t>(in.U64());
    SkipOlderVersions(in);
    const NodeRef& newest = roots.back();
    if (newest.length != kNowhere) manifest.root = Root{files[newest.file], height, newest};
  }
  in.ExpectEnd();
  return manifest;
}

}  // namespace shardkeep::ocdbt
