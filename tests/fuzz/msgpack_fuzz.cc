// The input is a Flax file.

#include "formats/orbax/open_tree.h"
#include "harness.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) {
  const Location file = Unpack("") / "checkpoint_1";
  file.store->Put(file.path, input, PutMode::kReplace);
  Exercise(orbax::OpenMsgpackFile(file));
}

}  // namespace shardkeep::fuzz
