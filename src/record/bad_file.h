// Guesses why a file is missing or damaged. Readers call it once they have found such a file, so
// that the error names the likely cause and its remedy.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "store/location.h"

namespace shardkeep {

// Looks for a well-known reason why `file` is missing (no size), too short or unreadable: a Git LFS
// pointer, a web page or an unfinished download in its place. Returns a sentence that gives the
// reason and the remedy, or "". It lists the file's folder, so ask about a few files, not
// thousands.
std::string ExplainBadFile(const Location& file, std::optional<uint64_t> size_on_disk);

// A Git LFS pointer is three lines whose length varies only with the digits of the real size.
constexpr bool HasLfsPointerSize(uint64_t size) { return size >= 126 && size <= 141; }
bool IsLfsPointer(const Location& file, uint64_t size);

// The start of a file of `size` bytes, enough to tell its kind. Empty if the file has gone.
std::string FirstBytes(const Location& file, uint64_t size);

}  // namespace shardkeep
