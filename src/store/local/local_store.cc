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

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/random.h"
#include "base/text.h"
#include "store/bucket_url.h"
#include "store/local/local_file.h"

namespace shardkeep {
namespace {

namespace fs = std::filesystem;

bool IsAbsent() { return errno == ENOENT || errno == ENOTDIR; }
bool IsUnsupported() {
  return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM;
}

int RenameWith(const std::string& from, const std::string& to, unsigned flags) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags);
}

[[noreturn]] void FailTaken(const std::string& path) {
  Fail(ErrorCode::kExists, "{} already exists", Printable(path));
}

// Gives the file `from` the name `to`, unless that is taken. It uses the first of these that the
// file system supports:
//   1. A rename that refuses to replace.
//   2. A hard link, followed by removing `from`.
//   3. Creating an empty `to` exclusively, and renaming over it. A reader may see the empty file.
void PublishExclusively(const std::string& from, const std::string& to) {
  if (RenameWith(from, to, RENAME_NOREPLACE) == 0) return;
  if (errno == EEXIST) FailTaken(to);
  if (!IsUnsupported()) FailErrno("create", to);

  // NFS has no such rename, but has links, and may report a link that it made as failed.
  const int link_error = link(from.c_str(), to.c_str()) == 0 ? 0 : errno;
  struct stat status {};
  if (link_error == 0 || (stat(from.c_str(), &status) == 0 && status.st_nlink == 2)) {
    unlink(from.c_str());
    return;
  }
  errno = link_error;
  if (errno == EEXIST) FailTaken(to);
  if (!IsUnsupported()) FailErrno("create", to);

  // With neither, an empty file claims the name first.
  if (!Descriptor(to, O_WRONLY | O_CREAT | O_EXCL).valid()) {
    if (errno == EEXIST) FailTaken(to);
    FailErrno("create", to);
  }
  if (rename(from.c_str(), to.c_str()) != 0) FailErrno("create", to);
}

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
                  status.st_mtim.tv_sec * kNanosPerSecond + status.st_mtim.tv_nsec,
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
  StoreTraits traits() const override { return {.alignment = kPageBytes}; }

  std::string Url(const std::string& path) const override { return "/" + path; }

  std::optional<FileInfo> Stat(const std::string& path) override {
    const std::string full = Url(path);
    return StatAt(AT_FDCWD, full.c_str(), full);
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    const std::string full = Url(directory);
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
    return OpenLocalReader(Url(path));
  }

  // Writes a whole file:
  //   1. Write the contents to a draft with a random name beside `path`. With kUnseen, which need
  //      not be atomic, the draft is `path` itself.
  //   2. Sync the draft, so that the final name never leads to contents that a crash could lose.
  //   3. Give it the final name: by a rename for kReplace, or by PublishExclusively for kExclusive.
  // A failure removes the draft. The new name is durable once the caller has synced the directory.
  void Put(const std::string& path, std::string_view contents, PutMode mode) override {
    const std::string full = Url(path);
    const std::string draft = mode == PutMode::kUnseen ? full : full + ".draft-" + RandomHex(16);
    try {
      const auto writer = OpenLocalWriter(draft, std::max<size_t>(contents.size(), 1));
      writer->Append(AsBytes(contents));
      writer->Finish();
      if (mode == PutMode::kExclusive) PublishExclusively(draft, full);
      if (mode == PutMode::kReplace && rename(draft.c_str(), full.c_str()) != 0) {
        FailErrno("replace", full);
      }
    } catch (...) {
      unlink(draft.c_str());
      throw;
    }
  }

  std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                         uint64_t expected_bytes) override {
    return OpenLocalWriter(Url(path), expected_bytes);
  }

  bool Link(const std::string& from, const std::string& to) override {
    const std::string source = Url(from);
    const std::string target = Url(to);
    // Where a file is a symbolic link, what it points to might not be found from the new place.
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      return true;
    }
    if (IsUnsupported() || errno == EXDEV || errno == EMLINK || errno == EACCES) return false;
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
    if (fsync(directory.get()) == 0) return;
    // File systems that refuse this make each change to a directory durable by itself.
    if (errno != EINVAL && errno != EOPNOTSUPP && errno != ENOSYS && errno != EROFS) {
      FailErrno("sync the folder", Url(path));
    }
  }

  void SyncFile(const std::string& path) override {
    const Descriptor file(Url(path), O_RDONLY);
    if (!file.valid() || fsync(file.get()) != 0) FailErrno("sync", Url(path));
  }

  std::optional<uint64_t> FreeBytes(const std::string& path) override {
    struct statvfs status {};
    // Some FUSE and memory file systems give no size at all.
    if (statvfs(Url(path).c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
    return uint64_t{status.f_bavail} * status.f_frsize;
  }

  void Rename(const std::string& from, const std::string& to) override {
    if (rename(Url(from).c_str(), Url(to).c_str()) == 0) return;
    if (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR) FailTaken(Url(to));
    if (errno == ENOENT) Fail(ErrorCode::kNotFound, "{} is gone", Printable(Url(from)));
    FailErrno("rename a folder to", Url(to));
  }

  bool CanExchange(const std::string& path) override {
    const std::string full = Url(path);
    const std::string parent = Url(std::string(ParentPath(path)));
    std::error_code ignored;
    if (path.empty() || (fs::current_path(ignored).string() + "/").starts_with(full + "/")) {
      return false;
    }
    struct statx own {};
    if (statx(AT_FDCWD, full.c_str(), 0, STATX_TYPE, &own) != 0 ||
        (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
      return false;
    }
    // Only trying tells whether the file system supports it and the parent may be written.
    const std::string probe = fmt::format("{}/.shardkeep-probe-{}", parent, RandomHex(16));
    const std::array pair = {probe + "a", probe + "b"};
    const bool works = mkdir(pair[0].c_str(), 0700) == 0 && mkdir(pair[1].c_str(), 0700) == 0 &&
                       RenameWith(pair[0], pair[1], RENAME_EXCHANGE) == 0;
    for (const std::string& folder : pair) rmdir(folder.c_str());
    return works;
  }

  void Exchange(const std::string& a, const std::string& b) override {
    if (RenameWith(Url(a), Url(b), RENAME_EXCHANGE) == 0) return;
    if (errno == ENOENT) Fail(ErrorCode::kNotFound, "{} is gone", Printable(Url(b)));
    FailErrno("replace", Url(b));
  }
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

std::shared_ptr<Store> LocalStore() { return std::make_shared<FileSystem>(); }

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
  return {LocalStore(), relative};
}

}  // namespace shardkeep
