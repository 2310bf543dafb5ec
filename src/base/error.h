// How the core reports failure. Code calls Fail where it finds bad input or a storage error,
// callers add context with Explained on the way up, and SK_CHECK guards our own invariants.

#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "shardkeep/error.h"

namespace shardkeep {

// Throws an Error with a formatted message.
template <typename... Args>
[[noreturn]] void Fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// The same failure, with what only the calling layer knows added around the message.
Error Explained(const Error& error, const std::string& before, const std::string& after = "");

// What the bindings and the command line say of the exceptions that are not an Error: bad_alloc,
// and any other, which shows a bug.
inline constexpr const char* kOutOfMemoryText =
    "out of memory. Select fewer leaves, shard them over more hosts, or allow the process more";
std::string BugText(const std::exception& exception);

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace shardkeep

// Bad data is an Error; a bug of our own fails this check, in release builds too.
#define SK_CHECK(condition) \
  ((condition) ? void() : ::shardkeep::CheckFailed(#condition, __FILE__, __LINE__))
