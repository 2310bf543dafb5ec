// Messages for the user that are not failures, such as a retry or a long wait. The core calls Log,
// and the Python bindings install a sink that hands the messages to Python.

#pragma once

#include <cstdint>
#include <string>

namespace shardkeep {

enum class LogLevel : uint8_t { kInfo, kWarning, kError };

// Receives every message, on any thread. The default prints warnings and errors to stderr.
using LogSink = void (*)(LogLevel level, const std::string& message);

// Null restores the default.
void SetLogSink(LogSink sink);

void Log(LogLevel level, const std::string& message);

}  // namespace shardkeep
