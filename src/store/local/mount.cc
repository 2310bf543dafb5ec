#include "store/local/mount.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "base/platform.h"
#include "store/local/local_file.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

bool MayBeFuse(MountKind kind) { return kind == MountKind::kFuse || kind == MountKind::kAny; }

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

bool NeedsWritesInOrder(int fd) { return MayBeFuse(KindOfMount(fd)); }

bool MayRememberMissingNames(const std::string& path) {
  const MountKind kind = KindOfMount(NearestExisting(path));
  return kind == MountKind::kNetwork || MayBeFuse(kind);
}

// Each missing part of the path is asked for in turn, in two ways:
//   - NFS checks its cache of a folder's names against the server when the folder is opened.
//   - FUSE needs RefreshMissingName.
bool LookAgain(const std::string& path) {
  const std::string folder = FolderOf(path);
  if (path.size() <= 1 || (access(folder.c_str(), F_OK) != 0 && !LookAgain(folder))) return false;
  if (!Descriptor(folder, O_RDONLY | O_DIRECTORY).valid() && errno == ENOTDIR) return false;
  RefreshMissingName(folder, path);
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
  if (MayBeFuse(KindOfMount(folder)) &&
      link((trial / "a/y").c_str(), (trial / "a/z").c_str()) != 0 && !IsOutOfRoom()) {
    return Renames::kFiles;
  }
  return TryRename(trial / "a", trial / "b") ? Renames::kFolders : Renames::kFiles;
}

bool TryExchange(const std::string& path) {
  std::error_code ignored;
  if ((std::filesystem::current_path(ignored).string() + "/").starts_with(path + "/")) return false;
  if (IsMountRoot(path)) return false;
  TrialFolder trial(FolderOf(path));
  const std::string first = trial / "a";
  const std::string second = trial / "b";
  if (!trial.exists() || mkdir(first.c_str(), 0700) != 0 || mkdir(second.c_str(), 0700) != 0 ||
      !ExchangeNames(first, second) || !CopyFolderAccess(path, first) ||
      access(first.c_str(), R_OK | W_OK | X_OK) != 0) {
    return false;
  }
  // An overlay cannot move a folder of its lower layer. It says so even for a move that must fail,
  // as this one does, since the trial folder is not empty.
  if (KindOfMount(path) != MountKind::kOverlay) return true;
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
  return CopyAccessLists(from, to) && is_whole;
}

}  // namespace shardkeep
