#include "store/local/move_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "base/platform.h"
#include "base/text.h"
#include "store/local/local_file.h"
#include "store/local/mount.h"

namespace shardkeep {
namespace {

[[noreturn]] void FailToMove(const std::string& from, const std::string& to) {
  if (errno == ENOENT || errno == ESTALE) Fail(ErrorCode::kNotFound, "{} is gone", Printable(from));
  FailErrno("create", to);
}

// Fills the new file `to`, which is open, from `from`. False, with `errno` set, if that fails.
bool CopyInto(const std::string& from, Descriptor& to) {
  const Descriptor source(from, O_RDONLY);
  if (!source.valid()) return false;
  std::string block(kMiB, '\0');
  const auto read_block = [&] { return read(source.get(), block.data(), block.size()); };
  for (ssize_t size = 0; (size = RetryIfInterrupted(read_block)) != 0;) {
    if (size < 0) return false;
    for (ssize_t done = 0; done < size;) {
      const ssize_t written =
          RetryIfInterrupted([&] { return write(to.get(), block.data() + done, size - done); });
      if (written < 0) return false;
      done += written;
    }
  }
  return SyncDescriptor(to.get()) && to.Close();
}

// Moves `from` to `to`, or returns false if that is taken. It uses the first of these that the file
// system supports:
//   1. A rename that refuses to replace.
//   2. A hard link, followed by removing `from`.
//   3. Creating `to` exclusively, and renaming over it. It gets one byte, since rclone uploads an
//      empty file only some time after it is closed, and so perhaps over the renamed one.
//   4. Creating `to` exclusively, and copying into it.
// With the last two a reader may see, and a crash may leave, only the start of the file.
bool MoveIfFree(const std::string& from, const std::string& to, Renames renames) {
  if (renames != Renames::kNothing) {
    if (RenameIfFree(from, to)) return true;
    if (errno == EEXIST) return false;
    if (!IsUnsupported()) FailToMove(from, to);
  }

  // NFS has no such rename, but has links, and may report a link that it made as failed.
  const int link_error = link(from.c_str(), to.c_str()) == 0 ? 0 : errno;
  struct stat status {};
  if (link_error == 0 || (stat(from.c_str(), &status) == 0 && status.st_nlink == 2)) {
    unlink(from.c_str());
    return true;
  }
  errno = link_error;
  if (errno == EEXIST) return false;
  if (!IsLinkRefused()) FailToMove(from, to);

  Descriptor file(to, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.valid() && errno == EEXIST) return false;
  if (!file.valid()) FailToMove(from, to);
  const bool moved = renames == Renames::kNothing
                         ? CopyInto(from, file)
                         : write(file.get(), "\n", 1) == 1 && file.Close() &&
                               rename(from.c_str(), to.c_str()) == 0;
  const int error = errno;
  // NFS and others may report a rename that happened as failed, and then `to` is larger.
  if (!moved &&
      (renames == Renames::kNothing || (stat(to.c_str(), &status) == 0 && status.st_size <= 1))) {
    unlink(to.c_str());
  }
  errno = error;
  if (!moved) FailToMove(from, to);
  if (renames == Renames::kNothing) unlink(from.c_str());
  return true;
}

}  // namespace

void MoveLocalFile(const std::string& from, const std::string& to, PutMode mode, Renames renames) {
  if (mode == PutMode::kExclusive) {
    if (MoveIfFree(from, to, renames)) return;
    Fail(ErrorCode::kExists, "{} already exists", Printable(to));
  }
  if (renames != Renames::kNothing) {
    if (rename(from.c_str(), to.c_str()) != 0) FailToMove(from, to);
    return;
  }
  // Writing over the old file could mix two writers' bytes. Each attempt but the first follows the
  // success of another writer, so a few are plenty.
  constexpr int kAttempts = 20;
  for (int attempt = 0; !MoveIfFree(from, to, renames); ++attempt) {
    if (access(from.c_str(), F_OK) != 0) FailToMove(from, to);
    errno = EBUSY;
    if (attempt == kAttempts || (unlink(to.c_str()) != 0 && errno != ENOENT)) {
      FailErrno("replace", to);
    }
  }
}

}  // namespace shardkeep
