// Sizes and lengths of time as people type them. The command line and Python both read them here,
// so they take the same texts.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardkeep {

// A number of bytes: "5GB", "500 MiB", "1.5G" or "4096". Anything else is kInvalid.
uint64_t ParseSize(std::string_view text);

// A number of seconds: "90s", "10m", "1.5h", "2 days", "1h30m", or a bare "90". Anything else is
// kInvalid.
double ParseDuration(std::string_view text);

// "12 ms", "4.5 s", "10 min", "6.2 h".
std::string HumanDuration(double seconds);

}  // namespace shardkeep
