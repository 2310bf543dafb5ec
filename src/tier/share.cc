#include "tier/share.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "array/codec.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "store/location.h"

namespace shardkeep {
namespace {

constexpr std::string_view kShareMagic = "SHARDKEEP SHARE 1\n";
// Only a bound on the memory that a list can ask for.
constexpr uint64_t kMaxShares = 1 << 20;

}  // namespace

void AddExtents(uint64_t offset, Bytes bytes, std::vector<Extent>& extents) {
  for (uint64_t done = 0; done < bytes.size(); done += kMaxExtentBytes) {
    const Bytes part = bytes.subspan(done, std::min(kMaxExtentBytes, bytes.size() - done));
    extents.push_back({offset + done, part.size(), Crc32c(part)});
  }
}

uint64_t ShareFile::size() const {
  uint64_t total = 0;
  for (const Extent& extent : extents) total += extent.size;
  return total;
}

std::string EncodeShare(const Share& share) {
  ByteWriter out;
  out.Raw(kShareMagic);
  out.String(share.id);
  out.String(share.history);
  out.Varint(share.anchors.size());
  for (const Anchor& anchor : share.anchors) {
    out.SignedVarint(anchor.step);
    out.String(anchor.id);
  }
  out.Varint(share.processes);
  out.Varint(share.rank);
  out.Varint(share.files.size());
  for (const ShareFile& file : share.files) {
    std::vector<Extent> extents = file.extents;
    std::ranges::sort(extents, {}, &Extent::offset);
    out.String(file.path);
    out.Varint(extents.size());
    for (const Extent& extent : extents) {
      out.Varint(extent.size);
      out.U32(extent.crc);
    }
  }
  out.U32(Crc32c(out.view()));
  return out.Take();
}

Share DecodeShare(std::string_view bytes) {
  const std::string_view checked = bytes.substr(0, std::max(bytes.size(), kCrcBytes) - kCrcBytes);
  if (!checked.starts_with(kShareMagic) ||
      ByteReader(bytes.substr(checked.size())).U32() != Crc32c(checked)) {
    Fail(ErrorCode::kCorrupt, "its list of files is damaged");
  }
  ByteReader in(checked.substr(kShareMagic.size()));
  Share share{std::string(in.String()), std::string(in.String())};
  share.anchors.resize(in.Count());
  for (Anchor& anchor : share.anchors) anchor = {in.SignedVarint(), std::string(in.String())};
  share.processes = static_cast<int>(in.Bounded(kMaxShares));
  share.rank = static_cast<int>(in.Bounded(kMaxShares));
  if (share.rank >= share.processes) Fail(ErrorCode::kCorrupt, "its list is of no process");
  share.files.resize(in.Count());
  for (ShareFile& file : share.files) {
    file.path = in.String();
    if (!StaysInside(file.path)) Fail(ErrorCode::kCorrupt, "it lists a file outside the step");
    file.extents.resize(in.Count());
    uint64_t offset = 0;
    for (Extent& extent : file.extents) {
      extent = {offset, in.Bounded(kMaxExtentBytes), in.U32()};
      offset += extent.size;
    }
  }
  in.ExpectEnd();
  return share;
}

std::string ShareListName(int rank) { return fmt::format("{}{}", kShareListPrefix, rank); }

int ShareByName(std::string_view path, std::string_view id) {
  const std::string_view name = BaseName(path);
  int rank = 0;
  if (name.starts_with(id) && name.size() > id.size()) {
    std::from_chars(name.data() + id.size() + 1, name.data() + name.size(), rank);
  }
  return rank;
}

}  // namespace shardkeep
