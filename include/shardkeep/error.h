// How shardkeep reports failure, in the public C++ API and inside the engine alike. Catch Error,
// and use its code to decide what to do; its text is for people.

#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace shardkeep {

enum class ErrorCode : uint8_t {
  kNotFound,   // There is no such checkpoint, step or file.
  kExists,     // The destination is taken.
  kMismatch,   // A tree differs from its target, or between processes.
  kCorrupt,    // Stored bytes are missing, wrong or unreadable. Trying again will not help.
  kPeer,       // Another process failed or is late.
  kStorage,    // The disk or the network failed. This says nothing about the stored bytes.
  kInvalid,    // The call itself is wrong, or needs something that this release lacks.
  kCancelled,  // The work was abandoned because the caller, or another part of it, stopped.
};

// The one exception that shardkeep throws. Its text says what failed, where, and what to do next.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, int error_number = 0)
      : std::runtime_error(message), code_(code), error_number_(error_number) {}

  ErrorCode code() const { return code_; }

  // The `errno` behind the failure, or 0.
  int error_number() const { return error_number_; }

 private:
  ErrorCode code_;
  int error_number_;
};

}  // namespace shardkeep
