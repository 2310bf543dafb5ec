#include "store/local/mount.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <tuple>

#include "base/error.h"
#include "store/local/local_file.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// From the kernel's sources; older headers lack them.
constexpr uint32_t kFuseMagic = 0x65735546;
constexpr uint32_t kCifsMagic = 0xff534d42;
constexpr uint32_t kSmb2Magic = 0xfe534d42;

// 0 if it cannot be told.
uint32_t TypeOfMount(const std::string& path) {
  struct statfs status {};
  return statfs(path.c_str(), &status) == 0 ? static_cast<uint32_t>(status.f_type) : 0;
}

std::string FolderOf(const std::string& path) { return std::filesystem::path(path).parent_path(); }

// A folder to try things in. It is named as a draft, so that clean-up finds it after a kill.
class TrialFolder {
 public:
  explicit TrialFolder(const std::string& parent)
      : path_(DraftPath(parent + "/" + std::string(kTrialName), id_.text())),
        exists_(mkdir(path_.c_str(), 0700) == 0) {}

  ~TrialFolder() {
    std::error_code ignored;
    if (exists_) std::filesystem::remove_all(path_, ignored);
  }

  TrialFolder(const TrialFolder&) = delete;
  TrialFolder& operator=(const TrialFolder&) = delete;

  bool exists() const { return exists_; }
  void Keep() { exists_ = false; }
  const std::string& path() const { return path_; }
  std::string operator/(const char* name) const { return path_ + "/" + name; }

 private:
  WriterId id_;
  std::string path_;
  bool exists_;
};

// These go by `errno`. A full disk says nothing about what the file system can do.
bool IsOutOfRoom() { return errno == ENOSPC || errno == EDQUOT; }

bool TryRename(const std::string& from, const std::string& to) {
  return renameat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str()) == 0 || IsOutOfRoom();
}

// Also takes away one that `to` has inherited, if `from` has none.
bool CopyAttribute(const std::string& from, const std::string& to, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), name, value.data(), value.size());
  if (size >= 0) return setxattr(to.c_str(), name, value.data(), size, 0) == 0;
  return errno != ENODATA || removexattr(to.c_str(), name) == 0 || errno == ENODATA;
}

}  // namespace

bool IsUnsupported() {
  return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM;
}

bool IsLinkRefused() { return IsUnsupported() || errno == EIO || errno == EACCES; }

std::string NearestExisting(const std::string& path) {
  std::string found = path;
  while (found.size() > 1 && access(found.c_str(), F_OK) != 0) found = FolderOf(found);
  return found;
}

bool NeedsWritesInOrder(int fd) {
  struct statfs status {};
  return fstatfs(fd, &status) == 0 && static_cast<uint32_t>(status.f_type) == kFuseMagic;
}

bool MayRememberMissingNames(const std::string& path) {
  const uint32_t type = TypeOfMount(NearestExisting(path));
  return type == NFS_SUPER_MAGIC || type == kFuseMagic || type == kCifsMagic ||
         type == kSmb2Magic || type == V9FS_MAGIC;
}

// Each missing part of the path is asked for in turn, in two ways:
//   - NFS checks its cache of a folder's names against the server when the folder is opened.
//   - FUSE does not trust its cache for a name that is about to be made. So the name is offered for
//     a hard link to a folder, which Linux refuses only after it has looked.
bool LookAgain(const std::string& path) {
  const std::string folder = FolderOf(path);
  if (path.size() <= 1 || (access(folder.c_str(), F_OK) != 0 && !LookAgain(folder))) return false;
  if (!Descriptor(folder, O_RDONLY | O_DIRECTORY).valid() && errno == ENOTDIR) return false;
  std::ignore = link((folder + "/.").c_str(), path.c_str());
  return access(path.c_str(), F_OK) == 0;
}

// A mounted bucket may rename a folder object by object, which looks the same here as an atomic
// rename. But none has hard links, which need files that exist apart from their names; and a file
// system that has those moves a folder by changing one name. So FUSE must show links too.
std::optional<Renames> TryRenames(const std::string& folder) {
  const TrialFolder trial(folder);
  if (!trial.exists() || mkdir((trial / "a").c_str(), 0700) != 0) return std::nullopt;
  if (!Descriptor(trial / "a/x", O_WRONLY | O_CREAT).valid()) return std::nullopt;
  if (!TryRename(trial / "a/x", trial / "a/y")) return Renames::kNothing;
  if (TypeOfMount(folder) == kFuseMagic &&
      link((trial / "a/y").c_str(), (trial / "a/z").c_str()) != 0 && !IsOutOfRoom()) {
    return Renames::kFiles;
  }
  return TryRename(trial / "a", trial / "b") ? Renames::kFolders : Renames::kFiles;
}

bool TryExchange(const std::string& path) {
  std::error_code ignored;
  if ((std::filesystem::current_path(ignored).string() + "/").starts_with(path + "/")) return false;
  struct statx own {};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE, &own) != 0 ||
      (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
    return false;
  }
  TrialFolder trial(FolderOf(path));
  const std::string first = trial / "a";
  const std::string second = trial / "b";
  if (!trial.exists() || mkdir(first.c_str(), 0700) != 0 || mkdir(second.c_str(), 0700) != 0 ||
      renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) != 0 ||
      !CopyFolderAccess(path, first) || access(first.c_str(), R_OK | W_OK | X_OK) != 0) {
    return false;
  }
  // An overlay cannot move a folder of its lower layer. It says so even for a move that must fail,
  // as this one does, since the trial folder is not empty.
  if (TypeOfMount(path) != OVERLAYFS_SUPER_MAGIC) return true;
  if (rename(path.c_str(), trial.path().c_str()) != 0) return errno != EXDEV;
  // Somebody has taken the trial folder for a leftover, and emptied it.
  trial.Keep();
  if (rename(trial.path().c_str(), path.c_str()) != 0) FailErrno("move back", trial.path());
  return false;
}

bool CopyFolderAccess(const std::string& from, const std::string& to) {
  struct stat model {};
  if (stat(from.c_str(), &model) != 0) return false;
  // Only root may keep another's ownership.
  bool is_whole = chown(to.c_str(), model.st_uid, model.st_gid) == 0 ||
                  chown(to.c_str(), static_cast<uid_t>(-1), model.st_gid) == 0;
  is_whole &= chmod(to.c_str(), model.st_mode & ALLPERMS) == 0;
  // After the mode, since changing that rewrites the lists.
  for (const char* name :
       {"system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"}) {
    is_whole &= CopyAttribute(from, to, name);
  }
  return is_whole;
}

}  // namespace shardkeep
