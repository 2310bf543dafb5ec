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
