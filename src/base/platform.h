// Everything that the core asks of the operating system beyond POSIX. platform.cc is the only file
// that may make a call that only Linux has, and each function says what it does without one. Those
// fallbacks may cost speed, but never safety: none of them leaves out a sync.
//
// With SHARDKEEP_PORTABLE=1 in its environment, a process on Linux uses the fallbacks too. That is
// how they are tested.

#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace shardkeep {

// False on other systems, and under SHARDKEEP_PORTABLE=1.
bool UsesLinuxCalls();

// Repeats a system call for as long as signals interrupt it.
template <typename Call>
auto RetryIfInterrupted(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

// ---- Processes ----

// The cores that this process may run on. Fallback: all that are online.
int AllowedCores();

// The machine's memory, or the container's if that is less. Fallback: the machine's.
uint64_t AllowedMemoryBytes();

// Whether the caller is the first thread of its process. Fallback: true.
bool MayBeMainThread();

// Text that differs between two processes to which a process id means different things: it names
// the machine, its boot and the pid namespace. Empty if those cannot be told. Fallback: the name of
// the machine, so that after a restart a dead process can be mistaken for a live one.
std::string ProcessIdSpace();

// Whether the process has ended, and only waits for its parent to notice. Fallback: false.
bool IsZombie(pid_t pid);

// The process's one timer, which sends it a signal each second once it is started. A forked child
// must make its own. Starting is safe in a signal handler. Fallback: no signal ever comes.
void MakeSignalTimer(int signal_number);
void StartSignalTimer();

// ---- Memory. Every range starts on a page of the system. ----

// 4 KiB on x86-64. On ARM it is 4, 16 or 64 KiB, as the kernel was built.
size_t SystemPageBytes();

// Asks for huge pages or for small ones. Huge ones are asked for only where they have 2 MiB: with
// pages of 64 KiB they have 512 MiB, and touching one byte would make all of that resident.
// Fallback: the system chooses.
void PreferHugePages(MutableBytes range, bool huge);

// Makes the range resident. False before Linux 5.14. Fallback: false.
bool Populate(MutableBytes range);

// Lets the kernel take the range's pages whenever it wants memory. Fallback: they stay.
void AllowReclaim(MutableBytes range);

// Sets whether a forked child gets the range's contents, or zeros. Returns whether that is now so.
// Fallback: a child always gets the contents.
bool InheritOnFork(MutableBytes range, bool inherit);

// Whether the page cache holds the byte at `offset` of a file's mapping. Fallback: true.
bool IsCached(void* mapping, uint64_t offset);

// ---- Files. A function that fails sets `errno`, to ENOSYS if the system lacks the call. ----

// A descriptor that bypasses the page cache, or -1. Fallback: -1.
int OpenDirect(const std::string& path, int flags);
// The same for a file that is open, whatever has become of its name.
int ReopenDirect(int fd, int flags);

// Gives an empty file this size, and the space for it. Fallback: false.
bool Preallocate(int fd, uint64_t bytes);

// Starts writing a range to the disk, so that SyncDescriptor has less to wait for. It is no sync.
// Fallback: nothing.
void StartWriteBack(int fd, uint64_t offset, uint64_t size);

// Makes a file or a folder durable. That is `fsync`, except on macOS, where `fsync` leaves the data
// in the drive's cache.
[[nodiscard]] bool SyncDescriptor(int fd);

// Renames unless `to` exists, or exchanges two names, in one atomic step. Fallback: false.
bool RenameIfFree(const std::string& from, const std::string& to);
bool ExchangeNames(const std::string& a, const std::string& b);

// In nanoseconds since 1970.
int64_t ModifiedNanos(const struct stat& status);

enum class MountKind : uint8_t {
  kOrdinary,  // None of those below, or Linux would not say.
  kFuse,
  kNetwork,  // NFS, SMB or 9P.
  kCluster,  // Lustre, GPFS, CephFS, BeeGFS or WekaFS, which keep their hosts' caches consistent.
  kOverlay,
  kAny,  // The fallback. It may be any of the others, so the caller takes every precaution.
};
MountKind KindOfMount(const std::string& path);
MountKind KindOfMount(int fd);

// Whether a file system is mounted at the folder `path`. True if that cannot be told. The fallback,
// which also serves before Linux 5.8, does not see a bind mount within one file system.
bool IsMountRoot(const std::string& path);

// Makes FUSE ask its server about `path`, which seems to be missing from `folder`. Fallback:
// nothing.
void RefreshMissingName(const std::string& folder, const std::string& path);

// Gives `to` the access control lists of `from`, and takes away others that it has inherited.
// Returns whether they all carried over. Fallback: false.
bool CopyAccessLists(const std::string& from, const std::string& to);

}  // namespace shardkeep
