#include "store/local/local_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/platform.h"
#include "base/text.h"
#include "store/bucket_url.h"
#include "store/local/local_file.h"
#include "store/local/mount.h"
#include "store/local/move_file.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

namespace fs = std::filesystem;

// NFS answers ESTALE for a file that another host has removed.
bool IsAbsent() { return errno == ENOENT || errno == ENOTDIR || errno == ESTALE; }

// Anything but a file or a directory, such as a pipe that would block its reader, is not there.
std::optional<FileInfo> StatAt(int directory, const char* name, const std::string& shown) {
  struct stat status {};
  if (fstatat(directory, name, &status, 0) != 0) {
    if (IsAbsent() || errno == ELOOP) return std::nullopt;
    FailErrno("look at", shown);
  }
  const bool is_directory = S_ISDIR(status.st_mode);
  if (!is_directory && !S_ISREG(status.st_mode)) return std::nullopt;
  return FileInfo{std::string(BaseName(name)),
                  is_directory,
                  is_directory ? 0 : static_cast<uint64_t>(status.st_size),
                  ModifiedNanos(status),
                  "",
                  status.st_ino};
}

// Keeps a walk from following symbolic links round a loop, up to a folder that holds the whole
// walk, or into one folder again and again.
class LinkGuard {
 public:
  explicit LinkGuard(fs::path top) : top_(std::move(top)) {}

  bool MayEnter(const fs::path& folder) {
    std::error_code error;
    if (!fs::is_symlink(folder, error)) return true;
    const fs::path target = fs::canonical(folder, error);
    if (error) return false;
    const auto holds = [&](const fs::path& inner) {
      const fs::path real = fs::canonical(inner, error);
      return std::ranges::mismatch(target, real).in1 == target.end();
    };
    return !holds(top_) && !holds(folder.parent_path()) && ++visits_[target] <= kMaxVisits;
  }

 private:
  // Several links may lead to one folder. The bound keeps nested links from multiplying the walk.
  static constexpr int kMaxVisits = 8;

  fs::path top_;
  std::map<fs::path, int> visits_;
};

class FileSystem final : public Store {
 public:
  explicit FileSystem(bool may_remember_missing_names)
      : may_remember_missing_names_(may_remember_missing_names) {}

  StoreTraits traits() const override {
    return {.abilities = {.shows_new_names = !may_remember_missing_names_},
            .alignment = kPageBytes};
  }

  std::string Url(const std::string& path) const override { return "/" + path; }

  bool IsRemote(const std::string& path) const override {
    return Store::IsRemote(path) || KindOfMount(NearestExisting(Url(path))) == MountKind::kCluster;
  }

  std::optional<FileInfo> Stat(const std::string& path) override {
    const std::string full = FreshPath(path);
    return StatAt(AT_FDCWD, full.c_str(), full);
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    const std::string full = FreshPath(directory);
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(full.c_str()), closedir);
    if (!stream && IsAbsent()) return {};
    if (!stream) FailErrno("list", full);
    std::vector<FileInfo> entries;
    for (;;) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name == "." || name == ".." || !name.starts_with(prefix)) continue;
      if (auto info = StatAt(dirfd(stream.get()), entry->d_name, JoinPath(full, name))) {
        entries.push_back(std::move(*info));
      }
    }
    if (errno != 0 && !IsAbsent()) FailErrno("list", full);
    std::ranges::sort(entries, {}, &FileInfo::name);
    return entries;
  }

  std::optional<std::string> BrokenLinkAt(const std::string& path) override {
    std::error_code error;
    const fs::path target = fs::read_symlink(Url(path), error);
    if (error || Stat(path)) return std::nullopt;
    return target.string();
  }

  std::vector<BrokenLink> BrokenLinks(const std::string& directory) override {
    std::vector<BrokenLink> links;
    std::error_code error;
    for (fs::directory_iterator entry(Url(directory), error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code gone; !entry->is_symlink(gone)) continue;
      std::string name = entry->path().filename().string();
      if (auto target = BrokenLinkAt(JoinPath(directory, name))) {
        links.push_back({std::move(name), std::move(*target)});
      }
    }
    std::ranges::sort(links, {}, &BrokenLink::name);
    return links;
  }

  std::vector<FileInfo> Walk(const std::string& directory) override {
    LinkGuard guard(Url(directory));
    std::vector<FileInfo> files;
    for (std::deque<std::string> folders = {""}; !folders.empty(); folders.pop_front()) {
      CheckInterrupt();
      for (FileInfo& entry : List(JoinPath(directory, folders.front()), "")) {
        entry.name = JoinPath(folders.front(), entry.name);
        if (!entry.is_directory) {
          files.push_back(std::move(entry));
        } else if (guard.MayEnter(Url(JoinPath(directory, entry.name)))) {
          folders.push_back(std::move(entry.name));
        }
      }
    }
    std::ranges::sort(files, {}, &FileInfo::name);
    return files;
  }

  std::unique_ptr<FileReader> OpenReader(const std::string& path) override {
    return OpenLocalReader(FreshPath(path));
  }

  std::string Get(const std::string& path, uint64_t max_bytes) override {
    return ReadLocalFile(FreshPath(path), max_bytes);
  }

  // Writes a whole file:
  //   1. Write the contents to a draft beside `path`. With kUnseen, which need not be atomic, the
  //      draft is `path` itself.
  //   2. Sync the draft, so that the final name never leads to contents that a crash could lose.
  //   3. Move it to the final name.
  // A failure removes the draft. The new name is durable once the caller has synced the directory.
  void Put(const std::string& path, std::string_view contents, PutMode mode) override {
    std::optional<WriterId> id;
    const std::string draft =
        mode == PutMode::kUnseen ? path : DraftPath(path, id.emplace().text());
    try {
      const auto writer = OpenWriter(draft, std::max<size_t>(contents.size(), 1));
      writer->Append(AsBytes(contents));
      writer->Finish();
      if (id) MoveFile(draft, path, mode);
    } catch (const Error& error) {
      unlink(Url(draft).c_str());
      // It was not the caller who named the draft, which has gone with its folder.
      if (error.code() != ErrorCode::kNotFound) throw;
      errno = ENOENT;
      FailErrno("create", Url(path));
    } catch (...) {
      unlink(Url(draft).c_str());
      throw;
    }
  }

  std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                         uint64_t expected_bytes) override {
    return OpenLocalWriter(Url(path), expected_bytes);
  }

  void RestrictAccess(const std::string& path, int mode) override {
    const std::string url = Url(path);
    struct stat status {};
    if (stat(url.c_str(), &status) != 0) FailErrno("look at", url);
    const mode_t unwanted = status.st_mode & ACCESSPERMS & ~static_cast<mode_t>(mode);
    if (unwanted != 0 && chmod(url.c_str(), status.st_mode & ALLPERMS & ~unwanted) != 0) {
      FailErrno("set the permissions of", url);
    }
  }

  bool Link(const std::string& from, const std::string& to) override {
    const std::string source = Url(from);
    const std::string target = Url(to);
    // Where a file is a symbolic link, what it points to might not be found from the new place.
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      return true;
    }
    if (IsLinkRefused() || errno == EXDEV || errno == EMLINK) return false;
    const int number = errno;
    if (IsAbsent() && !Stat(from)) {
      Fail(ErrorCode::kNotFound, "there is no file {}", Printable(source));
    }
    errno = number;
    FailErrno("make the link", target);
  }

  void Remove(const std::string& path) override {
    const std::string full = Url(path);
    if (remove(full.c_str()) == 0 || IsAbsent() || errno == ENOTEMPTY || errno == EEXIST) return;
    const int number = errno;
    // Mountpoint for S3 refuses in this way to remove a folder that holds something.
    if (std::error_code error;
        number == EPERM && fs::is_directory(full, error) && !fs::is_empty(full, error))
      return;
    errno = number;
    FailErrno("remove", full);
  }

  void RemoveAll(const std::string& path) override {
    SK_CHECK(!path.empty());
    // Another process that clears the same leftovers makes entries vanish under the walk.
    for (int attempt = 0; attempt < 100; ++attempt) {
      std::error_code error;
      fs::remove_all(Url(path), error);
      errno = error.value();
      if (!error || errno == ENOTDIR) return;
      if (errno != ENOENT) break;
    }
    FailErrno("remove", Url(path));
  }

  void MakeDirectory(const std::string& path) override {
    if (mkdir(Url(path).c_str(), 0777) == 0) return;
    if (errno == EEXIST) {
      if (const auto info = Stat(path); info && info->is_directory) return;
      errno = ENOTDIR;
    }
    FailErrno("create the folder", Url(path));
  }

  void SyncDirectory(const std::string& path) override {
    const Descriptor directory(Url(path), O_RDONLY | O_DIRECTORY);
    if (!directory.valid()) FailErrno("sync the folder", Url(path));
    if (SyncDescriptor(directory.get())) return;
    // File systems that refuse this make each change to a directory durable by itself.
    if (errno != EINVAL && errno != EOPNOTSUPP && errno != ENOSYS && errno != EROFS) {
      FailErrno("sync the folder", Url(path));
    }
  }

  void SyncFile(const std::string& path) override {
    const Descriptor file(Url(path), O_RDONLY);
    if (!file.valid() || !SyncDescriptor(file.get())) FailErrno("sync", Url(path));
  }

  std::optional<uint64_t> FreeBytes(const std::string& path) override {
    struct statvfs status {};
    // Some FUSE and memory file systems give no size at all.
    if (statvfs(Url(path).c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
    return uint64_t{status.f_bavail} * status.f_frsize;
  }

  Renames RenamesIn(const std::string& directory) override {
    const std::string folder = NearestExisting(Url(directory));
    struct stat status {};
    if (stat(folder.c_str(), &status) != 0) FailErrno("look at", folder);
    const std::lock_guard lock(mutex_);
    if (const auto known = renames_.find(status.st_dev); known != renames_.end())
      return known->second;
    if (const std::optional<Renames> tried = TryRenames(folder))
      return renames_[status.st_dev] = *tried;
    // It is full, or not ours to write to. What follows is a removal, or a failure that says so.
    return Renames::kFolders;
  }

  void MoveFile(const std::string& from, const std::string& to, PutMode mode) override {
    MoveLocalFile(Url(from), Url(to), mode, RenamesIn(std::string(ParentPath(to))));
  }

  void Rename(const std::string& from, const std::string& to) override {
    if (rename(Url(from).c_str(), Url(to).c_str()) == 0) return;
    if (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR) {
      Fail(ErrorCode::kExists, "{} already exists", Printable(Url(to)));
    }
    if (IsAbsent()) Fail(ErrorCode::kNotFound, "{} is gone", Printable(Url(from)));
    FailErrno("rename a folder to", Url(to));
  }

  void CopyAccess(const std::string& from, const std::string& to) override {
    CopyFolderAccess(Url(from), Url(to));
  }

  bool CanExchange(const std::string& path) override {
    return !path.empty() && TryExchange(Url(path));
  }

  void Exchange(const std::string& a, const std::string& b) override {
    if (ExchangeNames(Url(a), Url(b))) return;
    if (errno == ENOENT) Fail(ErrorCode::kNotFound, "{} is gone", Printable(Url(b)));
    FailErrno("replace", Url(b));
  }

 private:
  // The absolute path, about which the kernel no longer believes wrongly that it is missing.
  std::string FreshPath(const std::string& path) const {
    std::string full = Url(path);
    if (may_remember_missing_names_ && access(full.c_str(), F_OK) != 0 && errno == ENOENT) {
      LookAgain(full);
    }
    return full;
  }

  const bool may_remember_missing_names_;
  std::mutex mutex_;
  std::map<dev_t, Renames> renames_;  // For each mount that has been tried.
};

std::string PercentDecoded(std::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    out += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return out;
}

std::string WithHomeExpanded(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  if (const char* home = std::getenv("HOME"); home != nullptr && user.empty()) {
    return home + path.substr(end);
  }
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> space{};
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, space.data(), space.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, space.data(), space.size(), &found);
  }
  return found == nullptr ? path : found->pw_dir + path.substr(end);
}

std::string LocalPathOf(const std::string& url) {
  if (const std::optional<BucketUrl> bucket = ParseBucketUrl(url)) {
    Fail(ErrorCode::kInvalid,
         "this program cannot reach {}:// paths. Run `pip install 'shardkeep[cloud]'`, and use "
         "the `shardkeep` command or the Python package that it installs",
         bucket->scheme);
  }
  if (url.starts_with("hf:/")) {
    Fail(ErrorCode::kInvalid,
         "this program cannot reach hf:// paths. Run `pip install 'shardkeep[hf]'`, and use the "
         "`shardkeep` command or the Python package that it installs");
  }
  const size_t mark = url.find("://");
  if (mark == std::string::npos || url.find('/') < mark) return WithHomeExpanded(url);
  for (const std::string_view scheme : {"file:///", "file://localhost/"}) {
    if (url.starts_with(scheme)) return PercentDecoded(url.substr(scheme.size() - 1));
  }
  Fail(ErrorCode::kInvalid,
       "cannot use a {}:// path here: give a local path, or a file:///, s3:// or gs:// URL",
       Printable(url.substr(0, mark)));
}

}  // namespace

std::shared_ptr<Store> LocalStore() {
  return std::make_shared<FileSystem>(/*may_remember_missing_names=*/false);
}

Location OpenLocal(const std::string& url) {
  const std::string path = LocalPathOf(url);
  if (path.empty() || path.find('\0') != std::string::npos) {
    Fail(ErrorCode::kInvalid, "\"{}\" is not a path", Printable(url));
  }
  std::error_code error;
  fs::path full = fs::absolute(path, error);
  // A link to a file keeps its own name and folder, which may say what the file belongs to.
  const bool is_file = !error && fs::is_regular_file(full, error);
  if (!full.empty()) {
    full = is_file ? fs::canonical(full.parent_path(), error) / full.filename()
                   : fs::weakly_canonical(full, error);
  }
  if (error) {
    errno = error.value();
    FailErrno("resolve", path);
  }
  std::string relative = full.relative_path().string();
  while (relative.ends_with('/')) relative.pop_back();
  return {std::make_shared<FileSystem>(MayRememberMissingNames(full)), relative};
}

}  // namespace shardkeep
