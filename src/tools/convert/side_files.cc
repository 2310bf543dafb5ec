#include "tools/convert/side_files.h"

#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/commit.h"
#include "record/file_names.h"

namespace shardkeep {
namespace {

// Each is copied through memory. The largest tokenizers have a few tens of MiB.
constexpr uint64_t kMaxSideFileBytes = 128 * kMiB;

bool IsSideFile(const FileInfo& entry) {
  std::string_view name = entry.name;
  name = name.substr(0, name.ends_with(".json") ? name.find(".index.") : name.size());
  const bool indexes = name.size() < entry.name.size();
  return !entry.is_directory && !name.starts_with('.') && !IsLitter(name) &&
         !IsTemporaryName(name) && !indexes && WeightFormatOf(name).empty();
}

std::string SideFileContents(const Location& file) {
  return file.store->Get(file.path, kMaxSideFileBytes);
}

}  // namespace

SideFiles::SideFiles(Location from, Location to, bool overwrite)
    : from_(std::move(from)), to_(std::move(to)) {
  for (const FileInfo& entry : from_.store->List(from_.path, "")) {
    if (!IsSideFile(entry)) continue;
    const Location source = from_ / entry.name;
    if (entry.size > kMaxSideFileBytes) {
      Log(LogLevel::kWarning, fmt::format("{} is not copied: with {} it is taken for weights.",
                                          source.Shown(), HumanBytes(entry.size)));
      continue;
    }
    names_.push_back(entry.name);
    const Location copy = to_ / entry.name;
    const std::optional<FileInfo> there = overwrite ? std::nullopt : copy.store->Stat(copy.path);
    if (there && (there->is_directory || there->size != entry.size ||
                  SideFileContents(copy) != SideFileContents(source))) {
      Fail(ErrorCode::kExists,
           "{} already exists, and differs from the template's. Write somewhere else, or pass "
           "overwrite=True.",
           copy.Shown());
    }
  }
}

SideFiles::~SideFiles() {
  TryCleanUp(to_, [&] {
    for (const std::string& name : added_) to_.store->Remove((to_ / name).path);
  });
}

void SideFiles::Write() {
  for (const std::string& name : names_) {
    const std::string copy = (to_ / name).path;
    if (!to_.store->Stat(copy)) added_.push_back(name);
    to_.store->Put(copy, SideFileContents(from_ / name), PutMode::kReplace);
  }
  to_.store->SyncDirectory(to_.path);
}

}  // namespace shardkeep
