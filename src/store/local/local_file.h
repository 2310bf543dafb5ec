// The file reader and writer of the local store, for use by local_store.cc. They move large aligned
// transfers with direct I/O, which bypasses the page cache, and fall back to ordinary I/O where the
// file system refuses that.

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "store/store.h"

namespace shardkeep {

// Throws kStorage for the current `errno`: "cannot <action> <path>: <reason>. <advice>".
[[noreturn]] void FailErrno(std::string_view action, const std::string& path);

// Owns a file descriptor.
class Descriptor {
 public:
  // Invalid, with `errno` set, if the file cannot be opened.
  Descriptor(const std::string& path, int flags);
  // Takes over `fd`, which may be -1.
  explicit Descriptor(int fd) : fd_(fd) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }

  // Network file systems report write errors as late as this.
  [[nodiscard]] bool Close();

 private:
  int fd_;
};

// These take absolute paths.
std::unique_ptr<FileReader> OpenLocalReader(const std::string& path);
// The size and the bytes are those of one file, even if another takes its name meanwhile.
std::string ReadLocalFile(const std::string& path, uint64_t max_bytes);
std::unique_ptr<FileWriter> OpenLocalWriter(const std::string& path, uint64_t expected_bytes);

}  // namespace shardkeep
