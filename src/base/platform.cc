// Each function tries Linux's way first, and ends with the fallback. So every build compiles the
// fallbacks, and any can run them.

#include "base/platform.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <tuple>

#include "base/clock.h"

#ifdef __linux__
#include <linux/limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#endif

namespace shardkeep {
namespace {

// Sets `errno` as a call that the system lacks would.
bool LacksCall() {
  errno = ENOSYS;
  return false;
}

#ifdef __linux__

// Read as the library is loaded, so that no later call takes a lock that a fork could copy.
const bool is_told_to_be_portable = [] {
  const char* value = std::getenv("SHARDKEEP_PORTABLE");
  return value != nullptr && std::string_view(value) == "1";
}();

// From the kernel's sources; older headers lack them.
constexpr int kAdvisePopulateWrite = 23;
constexpr uint64_t kStatxMountRoot = 0x2000;
constexpr uint32_t kFuseMagic = 0x65735546;
constexpr uint32_t kCifsMagic = 0xff534d42;
constexpr uint32_t kSmb2Magic = 0xfe534d42;
constexpr uint32_t kCephMagic = 0x00c36400;
// What these file systems, which are not part of the kernel, report to `statfs`.
constexpr uint32_t kLustreMagic = 0x0bd00bd0;
constexpr uint32_t kGpfsMagic = 0x47504653;
constexpr uint32_t kBeeGfsMagic = 0x19830326;
constexpr uint32_t kWekaMagic = 0x18031977;

timer_t signal_timer{};
std::atomic<bool> has_signal_timer = false;

std::string FirstLine(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

bool AdviseKernel(MutableBytes range, int advice) {
  return madvise(range.data(), range.size(), advice) == 0;
}

bool RenameWithFlag(const std::string& from, const std::string& to, unsigned flag) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flag) == 0;
}

MountKind MountKindIn(const struct statfs& status) {
  switch (static_cast<uint32_t>(status.f_type)) {
    case kFuseMagic:
      return MountKind::kFuse;
    case NFS_SUPER_MAGIC:
    case kCifsMagic:
    case kSmb2Magic:
    case V9FS_MAGIC:
      return MountKind::kNetwork;
    case kLustreMagic:
    case kGpfsMagic:
    case kCephMagic:
    case kBeeGfsMagic:
    case kWekaMagic:
      return MountKind::kCluster;
    case OVERLAYFS_SUPER_MAGIC:
      return MountKind::kOverlay;
    default:
      return MountKind::kOrdinary;
  }
}

// Also takes away one that `to` has inherited, if `from` has none.
bool CopyAttribute(const std::string& from, const std::string& to, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), name, value.data(), value.size());
  if (size >= 0) return setxattr(to.c_str(), name, value.data(), size, 0) == 0;
  return errno != ENODATA || removexattr(to.c_str(), name) == 0 || errno == ENODATA;
}

#endif

}  // namespace

bool UsesLinuxCalls() {
#ifdef __linux__
  return !is_told_to_be_portable;
#else
  return false;
#endif
}

int AllowedCores() {
#ifdef __linux__
  if (cpu_set_t allowed; UsesLinuxCalls() && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return CPU_COUNT(&allowed);
  }
#endif
  return std::max(static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), 1);
}

uint64_t AllowedMemoryBytes() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * SystemPageBytes();
#ifdef __linux__
  if (UsesLinuxCalls()) {
    for (const char* path :
         {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
    }
  }
#endif
  return bytes;
}

bool MayBeMainThread() {
#ifdef __linux__
  // glibc has a function for this only since 2.30.
  if (UsesLinuxCalls()) return syscall(SYS_gettid) == getpid();
#endif
  return true;
}

std::string ProcessIdSpace() {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    const std::string boot = FirstLine("/proc/sys/kernel/random/boot_id");
    std::error_code error;
    const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", error).string();
    if (boot.empty() || error) return "";
    return boot + space + FirstLine("/proc/sys/kernel/hostname") + FirstLine("/etc/machine-id");
  }
#endif
  std::array<char, 256> name{};  // POSIX allows 255 bytes.
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

bool IsZombie([[maybe_unused]] pid_t pid) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    const std::string status = FirstLine("/proc/" + std::to_string(pid) + "/stat");
    const size_t name_end = status.rfind(')');
    return name_end != std::string::npos && status.substr(name_end).starts_with(") Z");
  }
#endif
  return false;
}

void MakeSignalTimer([[maybe_unused]] int signal_number) {
#ifdef __linux__
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal_number;
  has_signal_timer = UsesLinuxCalls() && timer_create(CLOCK_MONOTONIC, &event, &signal_timer) == 0;
#endif
}

void StartSignalTimer() {
#ifdef __linux__
  const itimerspec each_second{{1, 0}, {1, 0}};
  if (has_signal_timer) timer_settime(signal_timer, 0, &each_second, nullptr);
#endif
}

size_t SystemPageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void PreferHugePages([[maybe_unused]] MutableBytes range, [[maybe_unused]] bool huge) {
#ifdef __linux__
  // A huge page spans what one page of 8-byte entries of the page table does.
  const size_t huge_bytes = SystemPageBytes() / 8 * SystemPageBytes();
  if (UsesLinuxCalls() && (!huge || huge_bytes == 2 * kMiB)) {
    AdviseKernel(range, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }
#endif
}

bool Populate([[maybe_unused]] MutableBytes range) {
#ifdef __linux__
  if (UsesLinuxCalls()) return AdviseKernel(range, kAdvisePopulateWrite);
#endif
  return false;
}

void AllowReclaim([[maybe_unused]] MutableBytes range) {
#ifdef __linux__
  if (UsesLinuxCalls()) AdviseKernel(range, MADV_FREE);
#endif
}

bool InheritOnFork([[maybe_unused]] MutableBytes range, bool inherit) {
#ifdef __linux__
  if (UsesLinuxCalls()) return AdviseKernel(range, inherit ? MADV_KEEPONFORK : MADV_WIPEONFORK);
#endif
  return inherit;
}

bool IsCached([[maybe_unused]] void* mapping, [[maybe_unused]] uint64_t offset) {
  unsigned char cached = 1;
#ifdef __linux__
  if (UsesLinuxCalls()) {
    mincore(static_cast<std::byte*>(mapping) + RoundDown(offset, SystemPageBytes()), 1, &cached);
  }
#endif
  return (cached & 1) != 0;
}

int OpenDirect([[maybe_unused]] const std::string& path, [[maybe_unused]] int flags) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    return RetryIfInterrupted([&] { return open(path.c_str(), flags | O_DIRECT | O_CLOEXEC); });
  }
#endif
  LacksCall();
  return -1;
}

int ReopenDirect(int fd, int flags) {
  return OpenDirect("/proc/self/fd/" + std::to_string(fd), flags);
}

bool Preallocate([[maybe_unused]] int fd, [[maybe_unused]] uint64_t bytes) {
#ifdef __linux__
  if (UsesLinuxCalls()) return fallocate(fd, 0, 0, static_cast<off_t>(bytes)) == 0;
#endif
  return LacksCall();
}

void StartWriteBack([[maybe_unused]] int fd, [[maybe_unused]] uint64_t offset,
                    [[maybe_unused]] uint64_t size) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    sync_file_range(fd, static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
  }
#endif
}

bool SyncDescriptor(int fd) {
#ifdef F_FULLFSYNC
  if (fcntl(fd, F_FULLFSYNC) == 0) return true;
  // Only a file system that lacks it gets the weaker call, which might not repeat an error.
  if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL) return false;
#endif
  return fsync(fd) == 0;
}

bool RenameIfFree([[maybe_unused]] const std::string& from,
                  [[maybe_unused]] const std::string& to) {
#ifdef __linux__
  if (UsesLinuxCalls()) return RenameWithFlag(from, to, RENAME_NOREPLACE);
#endif
  return LacksCall();
}

bool ExchangeNames([[maybe_unused]] const std::string& a, [[maybe_unused]] const std::string& b) {
#ifdef __linux__
  if (UsesLinuxCalls()) return RenameWithFlag(a, b, RENAME_EXCHANGE);
#endif
  return LacksCall();
}

int64_t ModifiedNanos(const struct stat& status) {
#ifdef __APPLE__
  const timespec& time = status.st_mtimespec;
#else
  const timespec& time = status.st_mtim;
#endif
  return time.tv_sec * kNanosPerSecond + time.tv_nsec;
}

MountKind KindOfMount([[maybe_unused]] const std::string& path) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    struct statfs status {};
    return statfs(path.c_str(), &status) == 0 ? MountKindIn(status) : MountKind::kOrdinary;
  }
#endif
  return MountKind::kAny;
}

MountKind KindOfMount([[maybe_unused]] int fd) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    struct statfs status {};
    return fstatfs(fd, &status) == 0 ? MountKindIn(status) : MountKind::kOrdinary;
  }
#endif
  return MountKind::kAny;
}

bool IsMountRoot(const std::string& path) {
#ifdef __linux__
  if (struct statx status{}; UsesLinuxCalls() &&
                             statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE, &status) == 0 &&
                             (status.stx_attributes_mask & kStatxMountRoot) != 0) {
    return (status.stx_attributes & kStatxMountRoot) != 0;
  }
#endif
  struct stat own {};
  struct stat above {};
  return stat(path.c_str(), &own) != 0 || stat((path + "/..").c_str(), &above) != 0 ||
         own.st_dev != above.st_dev || own.st_ino == above.st_ino;
}

// FUSE does not trust its cache for a name that is about to be made. So the name is offered for a
// hard link to a folder, which Linux refuses only after it has looked. Other systems might make it.
void RefreshMissingName([[maybe_unused]] const std::string& folder,
                        [[maybe_unused]] const std::string& path) {
#ifdef __linux__
  if (UsesLinuxCalls()) std::ignore = link((folder + "/.").c_str(), path.c_str());
#endif
}

bool CopyAccessLists([[maybe_unused]] const std::string& from,
                     [[maybe_unused]] const std::string& to) {
#ifdef __linux__
  if (UsesLinuxCalls()) {
    bool is_whole = true;
    for (const char* name :
         {"system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"}) {
      is_whole &= CopyAttribute(from, to, name);
    }
    return is_whole;
  }
#endif
  return LacksCall();
}

}  // namespace shardkeep
