// A writer has the lease while the lease's folder holds a file that is named after it, and no
// other.
//   1. Wait until the folder holds no file. Stop a holder that seems dead, and remove its file.
//   2. Put this writer's file there, and list the folder.
//   3. If there is another, remove this one, and start again after a random pause.
// Each shows itself before it looks, so at most one finds that it is alone. No two writers use one
// name, so a removal that comes late cannot hit the next holder.

#include "commit/lease.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "commit/commit.h"
#include "record/file_names.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// A holder only renames or puts a few files, which even a slow bucket does well within this.
constexpr int64_t kLongestLeaseSeconds = 120;
// A store cannot say when a file goes, so a waiting writer tries again about this often.
constexpr double kLeasePollSeconds = 0.05;

}  // namespace

Lease::Lease(Location folder, std::string id, Stop stop)
    : folder_(std::move(folder)), id_(std::move(id)), stop_(std::move(stop)) {}

Lease::~Lease() {
  if (!is_asked_) return;
  TryCleanUp(folder_,
             [&] { RemoveFiles(folder_.Parent(), {JoinPath(BaseName(folder_.path), id_)}); });
}

bool Lease::IsHeld() const { return folder_.store->Stat((folder_ / id_).path).has_value(); }

// Step 1.
bool Lease::HasOthers(double waited_s) const {
  Store& store = *folder_.store;
  std::vector<FileInfo> holders = store.List(folder_.path, "");
  std::erase_if(holders, [](const FileInfo& file) { return !LeadingWriterId(file.name); });
  // The first release made one file in place of the folder, with the holder's id in it.
  const std::optional<FileInfo> file = holders.empty() ? store.Stat(folder_.path) : std::nullopt;
  const bool is_file = file && !file->is_directory;
  if (is_file)
    holders.push_back({store.Get(folder_.path, kWriterIdDigits), false, 0, file->modified_ns});

  std::erase_if(holders, [&](const FileInfo& holder) {
    // The holder's clock may be ahead of ours.
    const bool has_waited =
        !IsWriterAlive(holder.name).has_value() && waited_s > kLongestLeaseSeconds;
    if (!has_waited &&
        !IsAbandoned(holder.name, holder.modified_ns, store.clock(), kLongestLeaseSeconds)) {
      return false;
    }
    if (LeadingWriterId(holder.name) == holder.name) stop_(holder.name);
    store.Remove(is_file ? folder_.path : (folder_ / holder.name).path);
    return true;
  });
  return !holders.empty();
}

// Steps 2 and 3.
bool Lease::TryToTake() {
  Store& store = *folder_.store;
  try {
    store.MakeDirectory(folder_.path);
    store.Put((folder_ / id_).path, "\n", PutMode::kUnseen);
  } catch (const Error& error) {
    // The holder before has removed the folder as it left.
    if (error.error_number() != ENOENT) throw;
    return false;
  }
  if (std::ranges::all_of(store.List(folder_.path, ""), [&](const FileInfo& file) {
        return file.name == id_ || !LeadingWriterId(file.name);
      })) {
    return true;
  }
  store.Remove((folder_ / id_).path);
  return false;
}

void Lease::Take() {
  if (std::exchange(is_asked_, true)) return;
  Clock& clock = folder_.store->clock();
  std::minstd_rand random(Crc32c(id_));
  std::uniform_real_distribution<double> pause_s(0, 2 * kLeasePollSeconds);
  for (const Stopwatch waited(clock); HasOthers(waited.Seconds()) || !TryToTake();
       clock.Sleep(pause_s(random))) {
    if (waited.Seconds() > 2 * kLongestLeaseSeconds) {
      Fail(ErrorCode::kStorage, "another writer holds {}. Stop it, or write somewhere else",
           folder_.Shown());
    }
  }
}

Location LeaseLocation(const Location& destination) {
  return StagingLocation(destination, std::string(kLeaseId));
}

std::unique_ptr<Lease> TakeLeaseOnFixedNames(const Location& destination, const std::string& id) {
  const auto stop = [destination](const std::string& holder) {
    destination.store->Remove((destination / ClaimPath(holder)).path);
    RemoveStaging(StagingLocation(destination, holder));
  };
  auto lease = std::make_unique<Lease>(LeaseLocation(destination), id, stop);
  lease->Take();
  return lease;
}

}  // namespace shardkeep
