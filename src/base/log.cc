#include "base/log.h"

#include <atomic>
#include <cstdio>

namespace shardkeep {
namespace {

std::atomic<LogSink> current_sink = nullptr;

}  // namespace

void SetLogSink(LogSink sink) { current_sink = sink; }

void Log(LogLevel level, const std::string& message) {
  if (const LogSink sink = current_sink) return sink(level, message);
  if (level == LogLevel::kInfo) return;
  std::fprintf(stderr, "shardkeep: %s: %s\n", level == LogLevel::kError ? "error" : "warning",
               message.c_str());
}

}  // namespace shardkeep
