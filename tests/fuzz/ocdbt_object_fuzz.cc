// The input is the body of a manifest or of a node, or one that is whole.

#include "harness.h"
#include "ocdbt/envelope.h"
#include "ocdbt/manifest.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  using ocdbt::Magic;
  ocdbt::Allowance allowance;
  const std::string whole = WithChecksumsFixed(std::string(input));
  Tolerate([&] { DecodeManifest(whole, allowance); });
  Tolerate([&] { DecodeNode(whole, "", "", allowance); });
  Tolerate([&] { DecodeManifest(Seal(Magic::kManifest, input), allowance); });
  DecodeNode(Seal(Magic::kNode, input), "prefix", "base/", allowance);
}

}  // namespace shardkeep::fuzz
