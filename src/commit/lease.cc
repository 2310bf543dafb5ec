#include "commit/lease.h"

#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "commit/commit.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// A holder only renames or puts a few files, which even a slow bucket does well within this.
constexpr int64_t kLongestLeaseSeconds = 120;
// A store cannot say when a file goes, so a waiting writer tries again this often.
constexpr double kPollSeconds = 0.05;

std::optional<std::string> HolderOfLease(const Location& file) {
  try {
    return file.store->Get(file.path, kWriterIdDigits);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return std::nullopt;
  }
}

bool TryToTakeLease(const Location& file, const std::string& id) {
  try {
    file.store->Put(file.path, id, PutMode::kExclusive);
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExists) throw;
    return false;
  }
}

bool IsLeaseOld(const Location& file) {
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  return info && file.store->clock().UnixNanos() - info->modified_ns >
                     kLongestLeaseSeconds * kNanosPerSecond;
}

}  // namespace

Lease::Lease(Location file, std::string id) : file_(std::move(file)), id_(std::move(id)) {}

Lease::~Lease() {
  if (!is_asked_) return;
  TryCleanUp(file_, [&] {
    if (HolderOfLease(file_) == id_) file_.store->Remove(file_.path);
  });
}

void Lease::Take() {
  if (std::exchange(is_asked_, true)) return;
  Clock& clock = file_.store->clock();
  for (const Stopwatch waited(clock); !TryToTakeLease(file_, id_); clock.Sleep(kPollSeconds)) {
    if (waited.Seconds() > 2 * kLongestLeaseSeconds) {
      Fail(ErrorCode::kStorage, "another writer holds {}. Stop it, or write somewhere else",
           file_.Shown());
    }
    const std::optional<std::string> holder = HolderOfLease(file_);
    const bool is_over =
        holder && !IsWriterAlive(*holder).value_or(waited.Seconds() < kLongestLeaseSeconds &&
                                                   !IsLeaseOld(file_));
    // A writer that has just ended its lease looks dead too, and the file is then the next one's.
    if (is_over && HolderOfLease(file_) == holder) file_.store->Remove(file_.path);
  }
}

}  // namespace shardkeep
