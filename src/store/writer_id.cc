#include "store/writer_id.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/random.h"

namespace shardkeep {
namespace {

std::string FirstLine(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

// The same wherever a process id means the same process: one boot, one pid namespace.
const std::string& HostDigits() {
  static const std::string digits = [] {
    const std::string boot = FirstLine("/proc/sys/kernel/random/boot_id");
    std::error_code error;
    const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", error).string();
    return boot.empty() || error ? RandomHex(8) : fmt::format("{:08x}", Crc32c(boot + space));
  }();
  return digits;
}

bool IsZombie(pid_t pid) {
  const std::string status = FirstLine(fmt::format("/proc/{}/stat", pid));
  const size_t name_end = status.rfind(')');
  return name_end != std::string::npos && status.substr(name_end).starts_with(") Z");
}

struct LiveIds {
  std::mutex mutex;
  std::set<std::string, std::less<>> ids;
};

LiveIds& Live() {
  static auto* const live = new LiveIds;  // Never destroyed: a save may outlast `main`.
  return *live;
}

}  // namespace

WriterId::WriterId() : text_(fmt::format("{}{:08x}{}", HostDigits(), getpid(), RandomHex(16))) {
  const std::lock_guard lock(Live().mutex);
  Live().ids.insert(text_);
}

WriterId::~WriterId() {
  const std::lock_guard lock(Live().mutex);
  Live().ids.erase(text_);
}

std::optional<std::string_view> LeadingWriterId(std::string_view text) {
  const std::string_view id = text.substr(0, text.find_first_not_of("0123456789abcdef"));
  return id.size() == kWriterIdDigits ? std::optional(id) : std::nullopt;
}

std::optional<bool> IsWriterAlive(std::string_view id) {
  if (LeadingWriterId(id) != id || !id.starts_with(HostDigits())) return std::nullopt;
  pid_t pid = 0;
  std::from_chars(id.data() + 8, id.data() + 16, pid, 16);
  if (pid <= 0) return std::nullopt;
  if (pid == getpid()) {
    const std::lock_guard lock(Live().mutex);
    return Live().ids.contains(id);
  }
  return (kill(pid, 0) == 0 || errno != ESRCH) && !IsZombie(pid);
}

bool IsAbandoned(std::string_view id, int64_t modified_ns, const Clock& clock) {
  if (const std::optional<bool> alive = IsWriterAlive(id)) return !*alive;
  return clock.UnixNanos() - modified_ns > kSilenceSeconds * kNanosPerSecond;
}

}  // namespace shardkeep
