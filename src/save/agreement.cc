#include "save/agreement.h"

#include <map>

#include "array/gather.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "base/zstd.h"
#include "record/record.h"
#include "tree/ties.h"

namespace shardkeep {
namespace {

struct Line {
  std::string name;
  std::string type;
  std::string layout;
  uint32_t value_crc = 0;
};

uint32_t CrcOf(const Placement& placement) {
  ByteWriter out;
  out.String(ShapeText(placement.shard_shape));
  out.String(placement.numbering);
  for (const std::vector<int>& ranks : placement.holders) {
    out.Varint(ranks.size());
    for (const int rank : ranks) out.Varint(rank);
  }
  return Crc32c(out.view());
}

std::map<std::string, Line> ParseLines(const std::string& compressed) {
  const std::string bytes = ZstdDecompress(compressed, kMaxRecordBytes);
  std::map<std::string, Line> lines;
  for (ByteReader in(bytes); in.remaining() > 0;) {
    Line line{std::string(in.String()), std::string(in.String()), std::string(in.String()),
              in.U32()};
    lines.emplace(line.name, line);
  }
  return lines;
}

[[noreturn]] void FailDiffering(const std::string& first, const std::string& second, int other) {
  const std::map<std::string, Line> ours = ParseLines(first);
  const std::map<std::string, Line> theirs = ParseLines(second);
  std::vector<std::string> differences;
  for (const auto& [name, line] : ours) {
    const auto found = theirs.find(name);
    if (found == theirs.end()) {
      differences.push_back(name + ": only on process 0");
    } else if (found->second.type != line.type) {
      differences.push_back(fmt::format("{}: {} on process 0, {} on process {}", name, line.type,
                                        found->second.type, other));
    } else if (found->second.layout != line.layout) {
      differences.push_back(name + ": the shardings or the save options differ");
    } else if (found->second.value_crc != line.value_crc) {
      differences.push_back(name + ": the values differ");
    }
  }
  for (const auto& [name, line] : theirs) {
    if (!ours.contains(name))
      differences.push_back(fmt::format("{}: only on process {}", name, other));
  }
  if (differences.empty()) {
    differences.emplace_back("the order of the leaves, `shared` or `overwrite` differs");
  }
  Fail(
      ErrorCode::kMismatch,
      "the trees of process 0 and process {} differ:\n  {}\nAll processes must save the same tree. "
      "Wrap a value that is meant to differ in sk.PerProcess.",
      other, Abridged(differences, 10, "\n  "));
}

}  // namespace

uint32_t CrcOfElements(const ZarrArray& zarr, const std::vector<ConstView>& sources) {
  const auto slab_elements = static_cast<int64_t>(kMiB / ItemSize(zarr.dtype));
  const ZarrArray slabs{zarr.dtype, zarr.shape, SlabShape(zarr.shape, slab_elements)};
  Buffer scratch;
  uint32_t crc = 0;
  for (int64_t index = 0, count = slabs.grid().size(); index < count; ++index) {
    crc = Crc32c(ViewChunk(slabs, index, sources, scratch), crc);
  }
  return crc;
}

Agreement::Agreement(const Contents& contents, const Placements& placements, const Sources& sources,
                     bool compares_text) {
  std::map<const Placement*, uint32_t> placement_crcs = {{nullptr, 0}};
  ByteWriter out;
  std::string last_own;
  const std::vector<size_t> originals = OriginalsOf(contents);
  for (size_t i = 0; i < contents.leaves.size(); ++i) {
    const Leaf& leaf = contents.leaves[i];
    Line line{Shown(leaf.path), Describe(leaf), "", compares_text ? Crc32c(leaf.text) : 0};
    if (const std::optional<size_t> depth = PerProcessDepth(leaf.path)) {
      line = {Shown(Path(leaf.path.begin(), leaf.path.begin() + std::ptrdiff_t(*depth))),
              "sk.PerProcess"};
      if (std::exchange(last_own, line.name) == line.name) continue;
    } else if (originals[i] != i) {
      line.type = "the same array as " + Shown(contents.leaves[originals[i]].path);
    } else if (leaf.kind == LeafKind::kArray) {
      const ZarrArray& zarr = leaf.array.zarr;
      const Placement* placement = placements[i].get();
      if (!placement_crcs.contains(placement)) placement_crcs[placement] = CrcOf(*placement);
      line.layout = fmt::format("{} {}", placement_crcs[placement], Crc32c(ZarrMetadata(zarr)));
      if (placement == nullptr && zarr.bytes() > 0) {
        line.value_crc = CrcOfElements(zarr, sources.at(i));
      }
    }
    out.String(line.name);
    out.String(line.type);
    out.String(line.layout);
    out.U32(line.value_crc);
  }
  for (const auto& [item, style] : contents.styles) {
    out.String(Printable(item) + "/");
    out.String(Printable(style.handler));
    out.String(fmt::format("{} {}", style.zarr2, style.chunk_files));
    out.U32(0);
  }
  lines_ = out.Take();
}

std::string Agreement::Digest() const {
  return fmt::format("{} {}", lines_.size(), Crc32c(lines_));
}

void Agreement::Explain(Group& group, int other) const {
  group.RunRound(
      "comparing the trees",
      [&] { return group.rank() == 0 || group.rank() == other ? ZstdCompress(lines_) : ""; },
      [&](const std::vector<std::string>& lines) -> std::string {
        FailDiffering(lines[0], lines[other], other);
      });
  CheckFailed("the comparison failed", __FILE__, __LINE__);
}

}  // namespace shardkeep
