// The input is an archive of a run, a step or a tree.

#include "checkpoint/open.h"
#include "harness.h"

namespace shardkeep::fuzz {

void TestInput(std::string_view input) { Exercise(OpenCheckpoint(Unpack(input))); }

}  // namespace shardkeep::fuzz
