#include "store/location.h"

#include <cerrno>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {

std::string JoinPath(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!directory.empty() && !name.empty()) path += '/';
  return path.append(name);
}

std::string_view ParentPath(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool StaysInside(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) return false;
  for (;;) {
    const size_t slash = path.find('/');
    const std::string_view component = path.substr(0, slash);
    if (component.empty() || component == "." || component == "..") return false;
    if (slash == std::string_view::npos) return true;
    path.remove_prefix(slash + 1);
  }
}

std::string Location::Shown() const { return Printable(store ? Url() : path); }

std::string ShellWord(const Location& location) {
  std::string url = location.Shown();
  if (url.find_first_of(" !\"#$&'()*;<>?[\\]^`{|}") == std::string::npos) return url;
  std::string word = "'";
  for (const char c : url) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

void CheckWritable(std::string_view url) {
  if (!url.starts_with("hf:/")) return;
  Fail(ErrorCode::kInvalid,
       "{} can only be read. Write to a folder, and publish that with `hf upload`", Printable(url));
}

void MakeDirectories(const Location& directory) {
  Store& store = *directory.store;
  if (!store.abilities().keeps_directories || directory.path.empty()) return;
  if (const auto info = store.Stat(directory.path); info && info->is_directory) return;
  MakeDirectories(directory.Parent());
  store.MakeDirectory(directory.path);
}

void CreateIn(const Location& top, std::string_view folder, const std::function<void()>& create) {
  // Each failure follows another writer's clean-up, so a few attempts are plenty.
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      return create();
    } catch (const Error& error) {
      if (error.error_number() != ENOENT || folder.empty() || attempt == kAttempts) throw;
    }
    CreateIn(top, ParentPath(folder), [&] { top.store->MakeDirectory((top / folder).path); });
  }
}

void SyncAncestors(const Location& location) {
  for (std::string_view path = location.path; !path.empty();) {
    path = ParentPath(path);
    try {
      location.store->SyncDirectory(std::string(path));
    } catch (const Error& error) {
      // A folder that we may pass through but not open is somebody else's to sync.
      if (error.error_number() != EACCES && error.error_number() != EPERM) throw;
    }
  }
}

}  // namespace shardkeep
