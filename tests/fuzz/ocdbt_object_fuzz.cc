// The input is the body of a manifest or of a node, or one that is whole.

#include "base/budget.h"
#include "harness.h"
#include "ocdbt/envelope.h"
#include "ocdbt/manifest.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  using ocdbt::Magic;
  const Budget budget;
  const std::string whole = WithChecksumsFixed(std::string(input));
  Tolerate([&] { ocdbt::DecodeManifest(whole); });
  Tolerate([&] { ocdbt::DecodeNode(whole, "", ""); });
  Tolerate([&] { ocdbt::DecodeManifest(Seal(Magic::kManifest, input)); });
  ocdbt::DecodeNode(Seal(Magic::kNode, input), "prefix", "base/");
}

}  // namespace shardkeep::fuzz
