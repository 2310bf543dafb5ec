// The input is a safetensors file, and also a folder with an index and its shards.

#include "formats/safetensors/open.h"
#include "harness.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  const Location folder = Unpack(input);
  Tolerate([&] { Exercise(safetensors::OpenModel(folder / "m.safetensors.index.json")); });
  const Location file = Unpack("") / "m.safetensors";
  file.store->Put(file.path, input, PutMode::kReplace);
  Exercise(safetensors::OpenModel(file));
}

}  // namespace shardkeep::fuzz
