#include "store/writer_id.h"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <mutex>
#include <set>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/platform.h"
#include "base/random.h"

namespace shardkeep {
namespace {

constexpr std::string_view kDraftMark = ".draft-";

// The addresses by which other machines know this one, in order.
std::set<std::string> NetworkAddresses() {
  std::set<std::string> addresses;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return addresses;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_LOOPBACK) != 0) continue;
    if (each->ifa_addr->sa_family == AF_INET) {
      const in_addr& address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
      addresses.emplace(reinterpret_cast<const char*>(&address), sizeof address);
    } else if (each->ifa_addr->sa_family == AF_INET6) {
      const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr;
      // Each container that starts on this machine adds a link-local one.
      if (IN6_IS_ADDR_LINKLOCAL(&address)) continue;
      addresses.emplace(reinterpret_cast<const char*>(&address), sizeof address);
    }
  }
  freeifaddrs(first);
  return addresses;
}

// The same only where a process id means the same process: one boot, one pid namespace. Machines
// that were cloned from one snapshot of memory share both, so their names and addresses count too.
// Nothing is remembered, since this process may itself be in such a snapshot.
std::string HostDigits() {
  std::string host = ProcessIdSpace();
  if (host.empty()) return RandomHex(8);
  for (const std::string& address : NetworkAddresses()) host += address;
  return fmt::format("{:08x}", Crc32c(host));
}

struct LiveIds {
  std::mutex mutex;
  std::set<std::string, std::less<>> ids;
};

LiveIds& Live() {
  // Never destroyed: a save may outlast `main`. A fork must not copy the mutex while it is held.
  static LiveIds* const live = [] {
    auto* const ids = new LiveIds;
    const auto unlock = [] { Live().mutex.unlock(); };
    pthread_atfork([] { Live().mutex.lock(); }, unlock, unlock);
    return ids;
  }();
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

std::string DraftPath(std::string_view path, std::string_view id) {
  return fmt::format("{}{}{}", path, kDraftMark, id);
}

std::optional<std::string_view> WriterOfDraft(std::string_view path) {
  const size_t mark = path.rfind(kDraftMark);
  if (mark == std::string_view::npos) return std::nullopt;
  const std::string_view id = path.substr(mark + kDraftMark.size());
  const bool is_id = (id.size() == kWriterIdDigits || id.size() == kWriterIdDigits / 2) &&
                     id.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return is_id ? std::optional(id) : std::nullopt;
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

bool IsAbandoned(std::string_view id, int64_t modified_ns, const Clock& clock, int64_t silence_s) {
  if (const std::optional<bool> alive = IsWriterAlive(id)) return !*alive;
  return clock.UnixNanos() - modified_ns > silence_s * kNanosPerSecond;
}

}  // namespace shardkeep
