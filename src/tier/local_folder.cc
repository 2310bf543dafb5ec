#include "tier/local_folder.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/hash128.h"
#include "base/text.h"
#include "commit/commit.h"
#include "open/steps.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

constexpr std::string_view kRunFolderPrefix = "shardkeep-";
constexpr std::string_view kRunNameFile = ".run";
constexpr uint64_t kMaxMarkBytes = 64 * kKiB;

std::string ArrivalName(const std::string& job) { return ".shardkeep-host-" + job; }

std::optional<int64_t> LocalStepNamed(std::string_view name) {
  const std::optional<StepName> step = ParseStepName(name);
  if (!step || name != std::to_string(step->number)) return std::nullopt;
  return step->number;
}

}  // namespace

LocalFolder::LocalFolder(const Location& top, std::string run_name)
    : run_name_(std::move(run_name)),
      location_(top / fmt::format("{}{:016x}", kRunFolderPrefix, HashOf(AsBytes(run_name_)).low)) {}

void LocalFolder::Create() const {
  const Location mark = location_ / kRunNameFile;
  if (store().Stat(mark.path)) return;
  MakeDirectories(location_);
  store().RestrictAccess(location_.path, 0700);
  SyncAncestors(location_);
  store().Put(mark.path, run_name_, PutMode::kReplace);
}

std::string LocalFolder::FirstToArrive(const std::string& job, const std::string& text) const {
  const Location mark = location_ / ArrivalName(job);
  try {
    store().Put(mark.path, text, PutMode::kExclusive);
    return text;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExists) throw;
    return store().Get(mark.path, kMaxMarkBytes);
  }
}

void LocalFolder::ForgetArrivals(const std::string& job) const {
  store().Remove((location_ / ArrivalName(job)).path);
}

std::string LocalFolder::OtherRunsWarning() const {
  const Location top = location_.Parent();
  std::vector<std::string> others;
  for (const FileInfo& entry : store().List(top.path, kRunFolderPrefix)) {
    const Location other = top / entry.name;
    if (other.path == location_.path) continue;
    try {
      const std::string run = store().Get((other / kRunNameFile).path, kMaxMarkBytes);
      uint64_t bytes = 0;
      for (const FileInfo& file : store().Walk(other.path)) {
        if (!ParentPath(file.name).empty()) bytes += file.size;
      }
      if (bytes == 0) continue;
      others.push_back(fmt::format("{} ({}, of the run {})", other.Shown(), HumanBytes(bytes),
                                   Clipped(run, kKiB)));
    } catch (const Error& error) {
      // It is another user's, or no run's.
      if (error.code() == ErrorCode::kCancelled) throw;
    }
  }
  if (others.empty()) return "";
  return fmt::format(
      "the local folder also holds steps of another run, which are neither used nor removed: {}. "
      "Delete them if that run has ended or moved.",
      Abridged(others, 3));
}

std::vector<std::pair<int64_t, Share>> LocalFolder::Shares() const {
  std::vector<std::pair<int64_t, Share>> shares;
  for (const FileInfo& entry : store().List(location_.path, "")) {
    const std::optional<int64_t> step = LocalStepNamed(entry.name);
    if (!step || !entry.is_directory) continue;
    for (const FileInfo& list : store().List(StepAt(*step).path, kShareListPrefix)) {
      try {
        Share share =
            DecodeShare(store().Get((StepAt(*step) / list.name).path, kMaxShareListBytes));
        if (list.name == ShareListName(share.rank)) shares.emplace_back(*step, std::move(share));
      } catch (const Error& error) {
        // Then this host does not count as holding it.
        if (error.code() == ErrorCode::kCancelled) throw;
      }
    }
  }
  return shares;
}

std::vector<int64_t> LocalFolder::RemoveAllBut(const std::vector<int64_t>& steps) const {
  std::vector<int64_t> removed;
  for (const FileInfo& entry : store().List(location_.path, "")) {
    const std::optional<int64_t> step = LocalStepNamed(entry.name);
    if (entry.name.starts_with(kRunNameFile) || (step && std::ranges::count(steps, *step) > 0)) {
      continue;
    }
    const Location doomed = location_ / entry.name;
    // At once where that is possible, so that no list outlives its files.
    if (!step || !RemoveFolderAtOnce(doomed)) store().RemoveAll(doomed.path);
    if (step) removed.push_back(*step);
  }
  return removed;
}

OfferedFile LocalFolder::Offer(const std::string& name) const {
  const Location file = location_ / name;
  const bool is_inside = StaysInside(name) && LocalStepNamed(TopName(name));
  const std::optional<FileInfo> info = is_inside ? store().Stat(file.path) : std::nullopt;
  if (!info || info->is_directory) Fail(ErrorCode::kNotFound, "there is no such file");
  return {info->size, store().OpenReader(file.path)};
}

void LocalFolder::PutFile(int64_t step, const std::string& path, uint64_t size,
                          const std::function<void(FileWriter&)>& write) const {
  const WriterId id;
  const Location file = StepAt(step) / path;
  const std::string draft = DraftPath(file.path, id.text());
  MakeDirectories(file.Parent());
  try {
    const std::unique_ptr<FileWriter> writer = store().OpenWriter(draft, size);
    write(*writer);
    writer->Finish();
    store().MoveFile(draft, file.path, PutMode::kReplace);
  } catch (...) {
    TryCleanUp(file, [&] { store().Remove(draft); });
    throw;
  }
}

void LocalFolder::PutList(int64_t step, const Share& share) const {
  const Location folder = StepAt(step);
  MakeDirectories(folder);
  std::set<std::string> folders = {location_.path, folder.path};
  for (const ShareFile& file : share.files) {
    for (auto path = ParentPath(file.path); !path.empty(); path = ParentPath(path)) {
      folders.insert((folder / path).path);
    }
  }
  for (const std::string& each : folders) store().SyncDirectory(each);
  store().Put((folder / ShareListName(share.rank)).path, EncodeShare(share), PutMode::kReplace);
  store().SyncDirectory(folder.path);
}

}  // namespace shardkeep
