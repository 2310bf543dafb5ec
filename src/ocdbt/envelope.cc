#include "ocdbt/envelope.h"

#include "base/budget.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/zstd.h"

namespace shardkeep::ocdbt {
namespace {

// The header is the magic number, the total length, and a byte each for the format's version and
// the kind of compression. The values below are the format's.
constexpr uint64_t kHeaderBytes = 4 + 8 + 1 + 1;
constexpr uint64_t kChecksumBytes = 4;
constexpr uint64_t kVersion = 0;
constexpr uint64_t kRawBody = 0;
constexpr uint64_t kZstdBody = 1;

}  // namespace

std::string Seal(Magic magic, std::string_view body) {
  ByteWriter out;
  out.U32(static_cast<uint32_t>(magic));
  out.U64(kHeaderBytes + body.size() + kChecksumBytes);
  out.Varint(kVersion);
  out.Varint(kRawBody);
  out.Raw(body);
  out.U32(Crc32c(out.view()));
  return out.Take();
}

std::string Unseal(Magic magic, std::string_view stored) {
  if (stored.size() < kHeaderBytes + kChecksumBytes) {
    Fail(ErrorCode::kCorrupt, "it has only {} bytes", stored.size());
  }
  const std::string_view checked = stored.substr(0, stored.size() - kChecksumBytes);
  ByteReader in(checked);
  if (in.U32() != static_cast<uint32_t>(magic)) {
    Fail(ErrorCode::kCorrupt, "it does not start like an OCDBT {}",
         magic == Magic::kManifest ? "manifest" : "node");
  }
  if (const uint64_t size = in.U64(); size != stored.size()) {
    Fail(ErrorCode::kCorrupt, "it has {} bytes but its header says {}", stored.size(), size);
  }
  if (ByteReader(stored.substr(checked.size())).U32() != Crc32c(checked)) {
    Fail(ErrorCode::kCorrupt, "its checksum does not match");
  }
  if (const uint64_t version = in.Varint(); version != kVersion) {
    Fail(ErrorCode::kCorrupt, "it is in version {} of OCDBT, and only version 0 is known", version);
  }
  const bool compressed = in.Bounded(kZstdBody) == kZstdBody;
  const std::string_view rest = in.Raw(in.remaining());
  Budget::Earn(stored.size());
  return compressed ? ZstdDecompress(rest, kMaxObjectBytes) : std::string(rest);
}

}  // namespace shardkeep::ocdbt
