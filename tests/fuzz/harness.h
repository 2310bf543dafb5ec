// What the fuzz targets share. Each is a file that defines TestInput.

#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep::fuzz {

inline constexpr std::string_view kRecordMagic = "SHARDKEEP\n";

// Larger arrays are not read, which keeps a run quick.
inline constexpr uint64_t kSmallBytes = 64 * kKiB;

// Each target defines this. It may throw Error, which is the right answer to bad input.
void TestInput(std::string_view input);

// Runs `action`, and goes on if it throws Error.
void Tolerate(const std::function<void()>& action);

// Runs `action`, for which even an Error is a bug.
void Require(const std::function<void()>& action);

// Corrects the checksum of a record, of a file of hashes or of every OCDBT object, so that
// mutations get past it.
std::string WithChecksumsFixed(std::string bytes);

// A folder in a new store in memory. In `archive`, each file is "\n@@@<path>\n<bytes>".
Location Unpack(std::string_view archive);

// Checks what callers rely on in an opened checkpoint, and reads its small arrays.
void Exercise(const Checkpoint& checkpoint);

}  // namespace shardkeep::fuzz
