#include "record/hash_file.h"

#include "base/buffer.h"
#include "base/crc32c.h"
#include "base/error.h"

namespace shardkeep {
namespace {

constexpr std::string_view kHashFileMagic = "SHARDKEEP HASHES 1\n";

}  // namespace

std::string EncodeHashFile(const HashFile& hashes) {
  ByteWriter out;
  out.Raw(kHashFileMagic);
  out.Varint(hashes.files.size());
  for (const HashFile::File& file : hashes.files) {
    out.Varint(file.number);
    out.Varint(file.size);
    out.String(file.stamp);
  }
  out.Varint(hashes.chunks.size());
  for (const auto& [place, hash, stored] : hashes.chunks) {
    for (const uint64_t word : {place, hash.low, hash.high}) out.U64(word);
    out.Varint(stored.file);
    out.Varint(stored.offset);
    out.Varint(stored.length);
    out.Varint(stored.padding);
  }
  out.U32(Crc32c(out.view()));
  return out.Take();
}

HashFile DecodeHashFile(std::string_view bytes) {
  if (bytes.size() < kHashFileMagic.size() + kCrcBytes || !bytes.starts_with(kHashFileMagic)) {
    Fail(ErrorCode::kCorrupt, "a file of hashes does not start as one does");
  }
  const std::string_view checked = bytes.substr(0, bytes.size() - kCrcBytes);
  if (ByteReader(bytes.substr(checked.size())).U32() != Crc32c(checked)) {
    Fail(ErrorCode::kCorrupt, "a file of hashes does not match its checksum");
  }
  ByteReader in(checked.substr(kHashFileMagic.size()));
  HashFile hashes;
  for (size_t left = in.Count(); left > 0; --left) {
    hashes.files.push_back({in.Varint(), in.Bounded(kMaxArrayBytes), std::string(in.String())});
  }
  for (size_t left = in.Count(); left > 0; --left) {
    HashFile::Chunk chunk{in.U64(), {in.U64(), in.U64()}};
    ChunkRef& stored = chunk.stored;
    stored.file = in.Bounded(UINT32_MAX);
    stored.offset = in.Bounded(kMaxArrayBytes);
    stored.length = in.Bounded(kMaxArrayBytes);
    stored.padding = in.Bounded(kPageBytes);
    if (stored.file >= hashes.files.size() || stored.length < kCrcBytes ||
        stored.offset + stored.length + stored.padding > hashes.files[stored.file].size) {
      Fail(ErrorCode::kCorrupt, "a file of hashes has a chunk outside its data files");
    }
    hashes.chunks.push_back(chunk);
  }
  in.ExpectEnd();
  return hashes;
}

}  // namespace shardkeep
