// The callback through which long-running tools report progress to the command line.

#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace shardkeep {

// Hears how many bytes of some work are done, on any thread but never on two at once. May be empty.
using Progress = std::function<void(std::string_view work, uint64_t done, uint64_t total)>;

}  // namespace shardkeep
