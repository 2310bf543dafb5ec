// The input is an archive of a run, a step or a tree, which each tool is given in turn.

#include <algorithm>

#include "base/error.h"
#include "harness.h"
#include "open/open.h"
#include "terminal/reports.h"
#include "tools/convert/convert.h"
#include "tools/inspect/diff.h"
#include "tools/inspect/listing.h"
#include "tools/repair/repair.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  const Location top = Unpack(input);
  Tolerate([&] { ListRawKeys(top); });
  const Checkpoint checkpoint = OpenCheckpoint(top);
  const auto is_large = [](const Leaf& leaf) {
    const ZarrArray& zarr = leaf.array.zarr;
    return IsKnownArray(leaf) && std::max(zarr.bytes(), zarr.chunk_bytes()) > kSmallBytes;
  };
  if (std::ranges::any_of(checkpoint.leaves, is_large)) return;

  VerificationText(Verify(top, {.nan = true}), {});
  Tolerate([&] { Diff(checkpoint, checkpoint, nullptr); });
  for (const char* name : {"copy", "copy.safetensors"}) {
    Tolerate([&] {
      const ConvertReport report = Convert(top, {top.store, name}, {});
      Require([&] { SK_CHECK(Verify(report.out, {}).state == Health::kHealthy); });
    });
  }
  Tolerate([&] { RepairText(Repair(top, {.out = Location{top.store, "salvaged"}}), {}); });
  RepairText(Repair(top, {.in_place = true}), {});
}

}  // namespace shardkeep::fuzz
