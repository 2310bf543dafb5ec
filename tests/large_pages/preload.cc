// Under LD_PRELOAD, this shows a program pages of 64 KiB on a kernel that has smaller ones. It
// reports that size, and rounds and aligns mappings to it. Where such a kernel would refuse an
// address, it aborts, since callers often ignore those errors.
//
// QEMU's option for the page size cannot serve: with it, QEMU 7.2 crashes as it loads libraries.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr size_t kLargePageBytes = 65536;

size_t WholePages(size_t size) { return (size + kLargePageBytes - 1) & ~(kLargePageBytes - 1); }

void Require(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "With pages of 64 KiB: %s\n", complaint);
  std::abort();
}

bool StartsAPage(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kLargePageBytes == 0;
}

// Whether the address is in the extension or in the C++ tests.
bool IsOurCode(const void* address) {
  Dl_info file{};
  return dladdr(address, &file) != 0 &&
         (std::strstr(file.dli_fname, "shardkeep/_core.") != nullptr ||
          std::strstr(file.dli_fname, "shardkeep_tests") != nullptr);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int getpagesize() noexcept { return kLargePageBytes; }

long sysconf(int name) noexcept {
  const auto real = reinterpret_cast<long (*)(int)>(dlsym(RTLD_NEXT, "sysconf"));
  if (name == _SC_PAGESIZE) return kLargePageBytes;
  if (name == _SC_PHYS_PAGES) return real(name) * real(_SC_PAGESIZE) / kLargePageBytes;
  return real(name);
}

void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) noexcept {
  Require(offset % kLargePageBytes == 0, "mmap from the middle of a page");
  size = WholePages(size);
  if ((flags & MAP_FIXED) == 0) {
    // Reserves a page too many, and trims the ends.
    const long start = syscall(SYS_mmap, nullptr, size + kLargePageBytes, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    if (start == -1) return MAP_FAILED;
    const size_t lead = WholePages(start) - start;
    if (lead > 0) syscall(SYS_munmap, start, lead);
    syscall(SYS_munmap, start + lead + size, kLargePageBytes - lead);
    address = reinterpret_cast<void*>(start + lead);
  }
  Require(StartsAPage(address), "mmap to the middle of a page");
  return reinterpret_cast<void*>(
      syscall(SYS_mmap, address, size, protection, flags | MAP_FIXED, fd, offset));
}

void* mmap64(void* address, size_t size, int protection, int flags, int fd, off_t offset) noexcept {
  return mmap(address, size, protection, flags, fd, offset);
}

int munmap(void* address, size_t size) noexcept {
  Require(StartsAPage(address), "munmap in the middle of a page");
  return static_cast<int>(syscall(SYS_munmap, address, WholePages(size)));
}

int madvise(void* address, size_t size, int advice) noexcept {
  Require(StartsAPage(address), "madvise in the middle of a page");
  // Python asks for them too, which is its own affair.
  Require(advice != MADV_HUGEPAGE || !IsOurCode(__builtin_return_address(0)),
          "a huge page would have 512 MiB");
  return static_cast<int>(syscall(SYS_madvise, address, WholePages(size), advice));
}

int mincore(void* address, size_t size, unsigned char* resident) noexcept {
  Require(StartsAPage(address), "mincore in the middle of a page");
  for (size_t at = 0; at < size; at += kLargePageBytes) {
    if (syscall(SYS_mincore, static_cast<char*>(address) + at, 1L, resident++) != 0) return -1;
  }
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
