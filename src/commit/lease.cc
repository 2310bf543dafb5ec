#include "commit/lease.h"

#include <optional>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "commit/commit.h"
#include "record/writer_id.h"

namespace shardkeep {
namespace {

constexpr int64_t kLongestTurnSeconds = 120;

std::optional<std::string> HolderOfTurn(const Location& file) {
  try {
    return file.store->Get(file.path, kWriterIdDigits);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return std::nullopt;
  }
}

bool TryToTakeTurn(const Location& file, const std::string& id) {
  try {
    file.store->Put(file.path, id, PutMode::kExclusive);
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExists) throw;
    return false;
  }
}

bool IsTurnOld(const Location& file) {
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  return info && UnixNanos() - info->modified_ns > kLongestTurnSeconds * kNanosPerSecond;
}

}  // namespace

Turn::Turn(Location file, std::string id) : file_(std::move(file)), id_(std::move(id)) {}

Turn::~Turn() {
  if (!is_asked_) return;
  TryCleanUp(file_, [&] {
    if (HolderOfTurn(file_) == id_) file_.store->Remove(file_.path);
  });
}

void Turn::Take() {
  if (std::exchange(is_asked_, true)) return;
  for (const Stopwatch waited; !TryToTakeTurn(file_, id_); CheckInterrupt()) {
    if (waited.Seconds() > 2 * kLongestTurnSeconds) {
      Fail(ErrorCode::kStorage, "another writer holds {}. Stop it, or write somewhere else",
           file_.Shown());
    }
    const std::optional<std::string> holder = HolderOfTurn(file_);
    const bool is_over = holder && !IsWriterAlive(*holder).value_or(
                                       waited.Seconds() < kLongestTurnSeconds && !IsTurnOld(file_));
    // A writer that has just ended its turn looks dead too, and the file is then the next one's.
    if (is_over && HolderOfTurn(file_) == holder) file_.store->Remove(file_.path);
    std::this_thread::sleep_for(kInterruptPeriod);
  }
}

}  // namespace shardkeep
