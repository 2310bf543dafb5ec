#include "tools/doctor/scratch_folder.h"

#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "commit/commit.h"
#include "commit/leftovers.h"
#include "record/file_names.h"

namespace shardkeep {

ScratchFolder::ScratchFolder(const Location& parent, std::string_view name)
    : location_(StagingLocation(parent / name, id_.text())) {
  try {
    Create();
  } catch (...) {
    RemoveOrLog();
    throw;
  }
  TryCleanUp(parent, [&] { RemoveDeadStaging(parent, fmt::format("{}{}", name, kTemporaryMark)); });
}

ScratchFolder::~ScratchFolder() { RemoveOrLog(); }

void ScratchFolder::Create() {
  Store& store = *location_.store;
  const bool keeps_directories = store.abilities().keeps_directories;
  std::vector<Location> missing;
  for (Location folder = location_.Parent(); !folder.path.empty(); folder = folder.Parent()) {
    const std::optional<FileInfo> info = store.Stat(folder.path);
    if (info && !info->is_directory) {
      Fail(ErrorCode::kInvalid, "{} is a file. Name a folder", folder.Shown());
    }
    if (info || !keeps_directories) break;
    missing.push_back(folder);
  }
  for (; !missing.empty(); missing.pop_back()) {
    store.MakeDirectory(missing.back().path);
    new_parents_.push_back(missing.back());
  }
  store.MakeDirectory(location_.path);
  may_hold_files_ = true;
  store.Put((location_ / "writable").path, "yes", PutMode::kUnseen);
}

void ScratchFolder::Remove() {
  const InterruptScope shield(nullptr);
  Store& store = *location_.store;
  if (std::exchange(may_hold_files_, false)) store.RemoveAll(location_.path);
  for (; !new_parents_.empty(); new_parents_.pop_back()) store.Remove(new_parents_.back().path);
}

void ScratchFolder::RemoveOrLog() noexcept {
  try {
    Remove();
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning,
        fmt::format("{} may be left behind: {}", location_.Shown(), error.what()));
  }
}

}  // namespace shardkeep
