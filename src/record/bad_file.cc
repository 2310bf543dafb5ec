#include "record/bad_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// Enough to recognise a file by how it starts, as with the first line of a Git LFS pointer.
constexpr uint64_t kSniffBytes = 64;
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

// What browsers, gsutil, gcloud, rclone, aria2 and the Hugging Face client add to a file's name.
constexpr std::array<std::string_view, 8> kDownloadSuffixes = {
    ".part", ".partial", ".crdownload", ".download", ".incomplete", ".gstmp", ".aria2", ".tmp"};

bool IsDownloadSuffix(std::string_view suffix) {
  if (!suffix.starts_with('.') && !suffix.starts_with("_.")) return false;
  // The AWS client adds eight hexadecimal digits.
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  if (suffix.size() == 9 && std::ranges::all_of(suffix.substr(1), is_hex)) return true;
  return std::ranges::any_of(kDownloadSuffixes, [&](auto end) { return suffix.ends_with(end); });
}

// The name of an unfinished download of `file` that lies beside it, or "".
std::string DownloadBeside(const Location& file) {
  const std::string_view name = BaseName(file.path);
  for (const FileInfo& other : file.store->List(file.Parent().path, name)) {
    if (IsDownloadSuffix(std::string_view(other.name).substr(name.size()))) return other.name;
  }
  return "";
}

}  // namespace

std::string FirstBytes(const Location& file, uint64_t size) {
  std::string start(std::min(size, kSniffBytes), '\0');
  try {
    file.store->OpenReader(file.path)->ReadInto(0, AsMutableBytes(start));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kCorrupt) throw;
    return "";
  }
  return start;
}

bool IsLfsPointer(const Location& file, uint64_t size) {
  return FirstBytes(file, size).starts_with(kLfsPointerStart);
}

std::string ExplainBadFile(const Location& file, std::optional<uint64_t> size_on_disk) {
  const std::string start = size_on_disk.value_or(0) > 0 ? FirstBytes(file, *size_on_disk) : "";
  if (start.starts_with(kLfsPointerStart)) {
    return "It is a Git LFS pointer, not the file itself: run `git lfs pull` in the repository.";
  }
  if (start.starts_with("/annex/objects/")) {
    return "It is a git-annex pointer, not the file itself: run `git annex get` in the repository.";
  }
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<?xml"}) {
    if (start.starts_with(tag)) {
      return "It is a web page that a failed download saved in its place: download it again.";
    }
  }
  if (const std::optional<std::string> target = file.store->BrokenLinkAt(file.path)) {
    return fmt::format(
        "It is a broken link to {}. Copy what the links lead to as well, as `cp -rL` does, or "
        "download it again.",
        Printable(*target));
  }
  if (const std::string other = DownloadBeside(file); !other.empty()) {
    return fmt::format("{} lies beside it, so its download is half-finished: download it again.",
                       Printable(other));
  }
  if (size_on_disk == 0) {
    return "It is empty, as a half-finished download or copy leaves it: fetch it again.";
  }
  return "";
}

}  // namespace shardkeep
