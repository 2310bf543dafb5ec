// Random text for names that must not collide, such as those of saves and temporary files.

#pragma once

#include <cstddef>
#include <string>

namespace shardkeep {

// Lowercase hexadecimal digits from the operating system, so they differ after a fork too.
std::string RandomHex(size_t digits);

}  // namespace shardkeep
