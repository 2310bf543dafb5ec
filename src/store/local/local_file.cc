#include "store/local/local_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "store/local/mount.h"

namespace shardkeep {
namespace {

// Below this size the page cache, with its read-ahead, is the faster way.
constexpr uint64_t kMinDirectBytes = 256 * kKiB;

bool IsAligned(Bytes bytes) {
  return (reinterpret_cast<uintptr_t>(bytes.data()) | bytes.size()) % kPageBytes == 0;
}

// A second descriptor of a file, which bypasses the page cache for as long as that works.
// File systems refuse direct I/O at `open`, or only at the first transfer.
class DirectDescriptor {
 public:
  DirectDescriptor(const std::string& path, int flags)
      : file_(path, flags | O_DIRECT), usable_(file_.valid()) {}

  bool usable() const { return usable_; }
  int get() const { return file_.get(); }
  [[nodiscard]] bool Close() { return file_.Close(); }

  uint64_t bytes() const { return bytes_; }

  // Counts a transfer on `fd`, if that is this descriptor.
  void Count(int fd, uint64_t bytes) {
    if (fd == get()) bytes_ += bytes;
  }

  // Whether a transfer on `fd` just failed only for being direct, and so should be repeated.
  bool GiveUpIfRefused(int fd) {
    if (fd != get() || (errno != EINVAL && errno != EOPNOTSUPP && errno != EFAULT)) return false;
    usable_ = false;
    return true;
  }

 private:
  Descriptor file_;
  std::atomic<bool> usable_;
  std::atomic<uint64_t> bytes_ = 0;
};

// Reads cached ranges from the page cache, and others directly from the device.
class LocalReader final : public FileReader {
 public:
  // It does not wait at a pipe.
  explicit LocalReader(std::string path)
      : path_(std::move(path)), file_(path_, O_RDONLY | O_NONBLOCK) {
    if (!file_.valid() &&
        (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ESTALE)) {
      Fail(ErrorCode::kNotFound, "there is no file {}", Printable(path_));
    }
    struct stat status {};
    if (!file_.valid() || fstat(file_.get(), &status) != 0) FailErrno("open", path_);
    if (S_ISDIR(status.st_mode)) {
      Fail(ErrorCode::kNotFound, "{} is a folder, not a file", Printable(path_));
    }
    if (!S_ISREG(status.st_mode))
      Fail(ErrorCode::kNotFound, "there is no file {}", Printable(path_));
    size_ = status.st_size;
    if (size_ < kMinDirectBytes) return;
    // Through the descriptor, since the name may already belong to another file.
    direct_.emplace(fmt::format("/proc/self/fd/{}", file_.get()), O_RDONLY);
    // Never touched: it only lets `mincore` say what is cached.
    mapping_ = mmap(nullptr, size_, PROT_NONE, MAP_SHARED, file_.get(), 0);
  }

  ~LocalReader() override {
    if (mapping_ != MAP_FAILED) munmap(mapping_, size_);
  }

  uint64_t size() const { return size_; }

  uint64_t PreferredAlignment(uint64_t offset, uint64_t size) override {
    return GoesDirect(offset, size) ? kPageBytes : 1;
  }

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    std::vector<iovec> pending;
    uint64_t size = 0;
    for (const MutableBytes part : parts) {
      if (!part.empty()) pending.push_back({part.data(), part.size()});
      size += part.size();
    }
    const uint64_t begin = offset;
    if (size > 0 && (offset > size_ || size > size_ - offset)) FailShort(begin, size, size_);
    const bool direct = offset % kPageBytes == 0 && std::ranges::all_of(parts, IsAligned) &&
                        GoesDirect(offset, size);
    int fd = direct ? direct_->get() : file_.get();
    for (size_t next = 0; next < pending.size();) {
      const int count = static_cast<int>(std::min<size_t>(pending.size() - next, IOV_MAX));
      const ssize_t result = preadv(fd, &pending[next], count, static_cast<off_t>(offset));
      if (result == 0) FailShort(begin, size, offset);
      if (result < 0) {
        if (direct && direct_->GiveUpIfRefused(fd)) {
          fd = file_.get();
        } else if (errno == ESTALE || errno == ENOENT) {
          // A network file system does not keep an open file that another host removes.
          Fail(ErrorCode::kNotFound, "{} was removed while it was being read", Printable(path_));
        } else if (errno != EINTR) {
          FailErrno("read", path_);
        }
        continue;
      }
      if (direct) direct_->Count(fd, result);
      offset += result;
      for (auto left = static_cast<size_t>(result); left > 0;) {
        iovec& part = pending[next];
        const size_t taken = std::min(left, part.iov_len);
        part = {static_cast<std::byte*>(part.iov_base) + taken, part.iov_len - taken};
        left -= taken;
        if (part.iov_len == 0) ++next;
      }
    }
  }

  uint64_t direct_bytes() const override { return direct_ ? direct_->bytes() : 0; }

 private:
  [[noreturn]] void FailShort(uint64_t offset, uint64_t size, uint64_t file_size) const {
    Fail(ErrorCode::kCorrupt, "bytes [{}, {}) of {} are needed, but that file has {} bytes", offset,
         offset + size, Printable(path_), file_size);
  }

  // Whether to read this range with direct I/O: it must be large and not in the page cache. The
  // page in its middle stands for the whole range.
  bool GoesDirect(uint64_t offset, uint64_t size) const {
    if (size < kMinDirectBytes || mapping_ == MAP_FAILED || !direct_->usable()) return false;
    const uint64_t middle = offset + size / 2;
    if (middle >= size_) return false;
    unsigned char cached = 1;
    mincore(static_cast<std::byte*>(mapping_) + RoundDown(middle, getpagesize()), 1, &cached);
    return (cached & 1) == 0;
  }

  std::string path_;
  Descriptor file_;
  uint64_t size_ = 0;
  std::optional<DirectDescriptor> direct_;
  void* mapping_ = MAP_FAILED;
};

// Opens `path` as an empty file. One that is already there may be a hard link to a file of another
// step, which truncating would destroy, so such a name is removed first.
Descriptor CreateAnew(const std::string& path) {
  struct stat status {};
  const bool is_linked = stat(path.c_str(), &status) == 0 && status.st_nlink > 1;
  if (is_linked && unlink(path.c_str()) != 0 && errno != ENOENT) FailErrno("replace", path);
  return {path, O_WRONLY | O_CREAT | O_TRUNC};
}

class LocalWriter final : public FileWriter {
 public:
  LocalWriter(std::string path, uint64_t expected_bytes)
      : path_(std::move(path)), file_(CreateAnew(path_)) {
    if (!file_.valid()) FailErrno("create", path_);
    is_in_order_ = NeedsWritesInOrder(file_.get());
    if (is_in_order_ || (expected_bytes > 0 && expected_bytes < kMinDirectBytes)) return;
    direct_.emplace(path_, O_WRONLY);
    if (expected_bytes == 0) return;
    // Writes inside the file's size run in parallel; those that extend it take turns.
    if (fallocate(file_.get(), 0, 0, static_cast<off_t>(expected_bytes)) == 0) {
      reserved_ = expected_bytes;
    } else if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
      FailErrno(fmt::format("reserve {} for", HumanBytes(expected_bytes)), path_);
    }
  }

  uint64_t Append(Bytes block) override {
    std::unique_lock turn(mutex_, std::defer_lock);
    if (is_in_order_) turn.lock();
    const uint64_t start = size_.fetch_add(block.size());
    Write(start, block);
    return start;
  }

  void WriteAt(uint64_t offset, Bytes block) override {
    size_ += block.size();
    Write(offset, block);
  }

  void Write(uint64_t start, Bytes block) {
    const bool direct = direct_ && direct_->usable() && start % kPageBytes == 0 && IsAligned(block);
    int fd = direct ? direct_->get() : file_.get();
    for (uint64_t done = 0; done < block.size();) {
      const ssize_t result =
          pwrite(fd, block.data() + done, block.size() - done, static_cast<off_t>(start + done));
      if (result >= 0) {
        if (direct) direct_->Count(fd, result);
        done += result;
      } else if (direct && direct_->GiveUpIfRefused(fd)) {
        fd = file_.get();
      } else if (errno != EINTR) {
        FailErrno("write", path_);
      }
    }
    if (fd == file_.get() && block.size() >= kMinDirectBytes && !is_in_order_) {
      // Starts write-back now, so that the final sync has little left to wait for.
      sync_file_range(fd, static_cast<off_t>(start), static_cast<off_t>(block.size()),
                      SYNC_FILE_RANGE_WRITE);
    }
  }

  void Finish() override {
    if (reserved_ > size_ && ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) {
      FailErrno("trim", path_);
    }
    if (fsync(file_.get()) != 0) FailErrno("sync", path_);
    if ((direct_ && !direct_->Close()) || !file_.Close()) FailErrno("close", path_);
  }

  uint64_t direct_bytes() const override { return direct_ ? direct_->bytes() : 0; }

 private:
  std::string path_;
  Descriptor file_;
  std::optional<DirectDescriptor> direct_;
  bool is_in_order_ = false;
  std::mutex mutex_;  // Held through each write, if they must be in order.
  uint64_t reserved_ = 0;
  std::atomic<uint64_t> size_ = 0;
};

std::string_view Advice(int error_number) {
  switch (error_number) {
    case ENOSPC:
    case EDQUOT:
      return " Free some space, or save somewhere else.";
    case EACCES:
    case EPERM:
    case EROFS:
      return " Check the permissions of that path.";
    default:
      return "";
  }
}

}  // namespace

void FailErrno(std::string_view action, const std::string& path) {
  const int number = errno;
  throw Error(ErrorCode::kStorage,
              fmt::format("cannot {} {}: {}.{}", action, Printable(path),
                          std::generic_category().message(number), Advice(number)),
              number);
}

Descriptor::Descriptor(const std::string& path, int flags)
    : fd_(static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0666)))) {}

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

bool Descriptor::Close() { return !valid() || close(std::exchange(fd_, -1)) == 0; }

std::unique_ptr<FileReader> OpenLocalReader(const std::string& path) {
  return std::make_unique<LocalReader>(path);
}

std::string ReadLocalFile(const std::string& path, uint64_t max_bytes) {
  LocalReader reader(path);
  CheckFileSize(path, reader.size(), max_bytes);
  std::string contents(reader.size(), '\0');
  reader.ReadInto(0, AsMutableBytes(contents));
  return contents;
}

std::unique_ptr<FileWriter> OpenLocalWriter(const std::string& path, uint64_t expected_bytes) {
  return std::make_unique<LocalWriter>(path, expected_bytes);
}

}  // namespace shardkeep
