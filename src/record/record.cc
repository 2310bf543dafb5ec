#include "record/record.h"

#include <utility>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "base/zstd.h"
#include "record/leaf_codec.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

constexpr std::string_view kMagic = "SHARDKEEP\n";

// Returns the version and the body, once the checksum and the version have passed.
std::pair<uint64_t, std::string> Unwrap(std::string_view bytes) {
  if (bytes.size() < kMagic.size() + kCrcBytes || !bytes.starts_with(kMagic)) {
    Fail(ErrorCode::kCorrupt, "it does not start as a record does");
  }
  const std::string_view checked = bytes.substr(0, bytes.size() - kCrcBytes);
  if (ByteReader(bytes.substr(checked.size())).U32() != Crc32c(checked)) {
    Fail(ErrorCode::kCorrupt, "its checksum does not match");
  }
  ByteReader in(checked.substr(kMagic.size()));
  const uint64_t version = in.Varint();
  if (version < 1 || version > kNewestFormatVersion) {
    Fail(ErrorCode::kInvalid,
         "it has format version {}, and shardkeep {} reads up to {}. Upgrade shardkeep", version,
         SHARDKEEP_VERSION, kNewestFormatVersion);
  }
  return {version, ZstdDecompress(in.Raw(in.remaining()), kMaxRecordBytes)};
}

void CheckLeaf(const Leaf& leaf, const Contents& contents) {
  if (contents.has_items && (leaf.path.empty() || !IsItemName(leaf.path[0].text()))) {
    Fail(ErrorCode::kCorrupt, "{} is in no item", Shown(leaf.path));
  }
  if (leaf.kind != LeafKind::kArray) return;
  const std::vector<ChunkRef>& chunks = leaf.array.chunks;
  const int64_t count = leaf.array.zarr.grid().size();
  // Indices ascend, so this shows that each is there.
  if (std::ssize(chunks) != count || (count > 0 && chunks.back().index != count - 1)) {
    Fail(ErrorCode::kCorrupt, "it does not list every chunk of {}", Shown(leaf.path));
  }
  for (const ChunkRef& chunk : chunks) {
    if (chunk.file >= contents.files.size() ||
        chunk.offset + chunk.length + chunk.padding > contents.files[chunk.file].size) {
      Fail(ErrorCode::kCorrupt, "a chunk of {} lies outside the data files", Shown(leaf.path));
    }
  }
}

}  // namespace

bool IsItemName(std::string_view name) {
  return StaysInside(name) && name.find('/') == std::string_view::npos;
}

std::string EncodeRecord(const Contents& contents, const std::vector<FileDigest>& index_files) {
  const uint64_t version = FormatVersionFor(contents.leaves);
  ZstdCompressor compressor;
  ByteWriter body([&](std::string_view part) { compressor.Add(part); });
  body.String(contents.id);
  body.SignedVarint(contents.started_ns);
  body.SignedVarint(contents.committed_ns);
  body.String(contents.metadata);
  body.String(contents.metrics);
  body.Varint(contents.has_items ? 1 : 0);
  WriteDataFiles(body, contents.files);
  WriteDigests(body, index_files);
  WriteLeaves(body, contents.leaves, version);
  WriteStyles(body, contents);
  const std::string compressed = compressor.Finish(body.view());
  if (compressor.raw_bytes() > kMaxRecordBytes) {
    Fail(ErrorCode::kInvalid, "the tree's strings and index take {}, above the limit of {}",
         HumanBytes(compressor.raw_bytes()), HumanBytes(kMaxRecordBytes));
  }

  ByteWriter out;
  out.Raw(kMagic);
  out.Varint(version);
  out.Raw(compressed);
  out.U32(Crc32c(out.view()));
  return out.Take();
}

Record DecodeRecord(std::string_view bytes) {
  const auto [version, body] = Unwrap(bytes);
  ByteReader in(body);
  Record record;
  record.version = version;
  record.id = in.String();
  record.started_ns = in.SignedVarint();
  record.committed_ns = in.SignedVarint();
  record.metadata = in.String();
  record.metrics = in.String();
  record.has_items = in.Bounded(1) == 1;
  record.files = ReadDataFiles(in);
  record.index_files = ReadDigests(in);
  record.leaves = ReadLeaves(in, version);
  ReadStyles(in, record);
  in.ExpectEnd();
  if (!IsItemName(record.id)) Fail(ErrorCode::kCorrupt, "its id is not a file name");
  for (const Leaf& leaf : record.leaves) CheckLeaf(leaf, record);
  return record;
}

}  // namespace shardkeep
