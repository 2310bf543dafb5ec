#include "record/record.h"

#include <utility>

#include "base/budget.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/zstd.h"
#include "record/leaf_codec.h"
#include "record/record_check.h"
#include "record/styles.h"
#include "tree/cost.h"
#include "tree/ties.h"

namespace shardkeep {
namespace {

constexpr std::string_view kMagic = "SHARDKEEP\n";

// Returns the version and the compressed frames, once the checksum and the version have passed.
std::pair<uint64_t, std::string_view> Unwrap(std::string_view bytes) {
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
  return {version, in.Raw(in.remaining())};
}

// Of the metadata and the metrics as values, and of making the index files again: those of each
// item repeat the metadata, and look through the attached files.
uint64_t CostOfTheRest(const Contents& contents) {
  uint64_t items = 0;
  std::string_view last;
  for (const Leaf& leaf : contents.leaves) {
    if (const std::string_view item = ItemOf(contents, leaf); std::exchange(last, item) != item) {
      ++items;
    }
  }
  return CostOfJson(contents.metadata) + CostOfJson(contents.metrics) +
         items * (kEntryCost + contents.metadata.size() + contents.attached.size());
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
  std::string compressed = compressor.Finish(body.view());
  if (compressor.raw_bytes() > kMaxRecordBytes) {
    Fail(ErrorCode::kInvalid, "the tree's strings and index take {}, above the limit of {}",
         HumanBytes(compressor.raw_bytes()), HumanBytes(kMaxRecordBytes));
  }

  // All that DecodeRecord spends. A record that is too small to pay for that is made larger.
  const uint64_t entries = contents.files.size() + index_files.size() + contents.styles.size() +
                           contents.attached.size();
  const uint64_t cost = compressor.raw_bytes() + body.cost_of_strings() + kEntryCost * entries +
                        CostOfLeaves(contents.leaves) + CostOfTheRest(contents);
  if (cost > Budget::kMaxBytes) {
    Fail(ErrorCode::kInvalid,
         "opening the checkpoint would take {} of memory, above the limit of {}. Save fewer "
         "leaves or less JSON in one checkpoint",
         HumanBytes(cost), HumanBytes(Budget::kMaxBytes));
  }
  if (!contents.run_notes.empty()) ZstdAttach(compressed, contents.run_notes);
  ZstdPad(compressed, Budget::StoredBytesFor(cost));

  ByteWriter out;
  out.Raw(kMagic);
  out.Varint(version);
  out.Raw(compressed);
  out.U32(Crc32c(out.view()));
  return out.Take();
}

Record DecodeRecord(std::string_view bytes) {
  const Budget budget;
  Budget::Earn(bytes.size());
  const auto [version, frames] = Unwrap(bytes);
  const std::string body = ZstdDecompress(frames, kMaxRecordBytes);
  ByteReader in(body);
  Record record;
  record.version = version;
  record.run_notes = ZstdAttachment(frames);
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
  CheckRecord(record, FindTies(record));
  Budget::Spend(CostOfTheRest(record));
  return record;
}

}  // namespace shardkeep
