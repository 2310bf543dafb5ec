// The input is any of Orbax's JSON files.

#include "base/json_cursor.h"
#include "formats/orbax/side_files.h"
#include "formats/orbax/tree_metadata.h"
#include "harness.h"

namespace shardkeep::fuzz {
namespace {

template <typename Result>
Result Parsed(void (*parse)(std::string_view, Result&), std::string_view input) {
  Result result;
  Tolerate([&] { parse(input, result); });
  return result;
}

}  // namespace

void TestInput(std::string_view input) {
  std::vector<Leaf> leaves;
  for (orbax::Slot& slot : Parsed(orbax::ParseTreeMetadata, input).slots) {
    leaves.push_back(std::move(slot.leaf));
  }
  for (const auto& [name, text] : Parsed(orbax::ParseStrings, input)) {
    leaves.push_back({.path = orbax::GuessPath(name)});
  }
  orbax::Arranged(std::move(leaves));
  Parsed(orbax::ParseShardings, input);
  Parsed(orbax::ParseArrayMetadata, input);
  Parsed(orbax::ParseStepMetadata, input);
  CheckedJson(input);
}

}  // namespace shardkeep::fuzz
