// The input is an archive of a run, a step or a tree.

#include "harness.h"
#include "open/open.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) { Exercise(OpenCheckpoint(Unpack(input))); }

}  // namespace shardkeep::fuzz
