#include "open/attempt.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/interrupt.h"
#include "open/live_writers.h"
#include "open/version.h"

namespace shardkeep {
namespace {

Error Overtaken(const Location& changed, int attempts) {
  return {ErrorCode::kNotFound,
          fmt::format("{} was replaced or removed while it was being read{}. Nothing says that it "
                      "is damaged: read it again, or have its writer keep each version for longer.",
                      changed.Shown(),
                      attempts > 1 ? fmt::format(", at each of {} attempts", attempts) : ""),
          EAGAIN};
}

}  // namespace

bool IsOvertaken(const Error& error) {
  return error.code() == ErrorCode::kNotFound && error.error_number() == EAGAIN;
}

bool MayBeFromWriter(const Error& error) {
  if (error.code() == ErrorCode::kStorage) {
    return error.error_number() == ESTALE || error.error_number() == ENOENT;
  }
  return error.code() != ErrorCode::kCancelled && error.code() != ErrorCode::kPeer &&
         !IsOvertaken(error);
}

void ReadAttempt::Watch(StoredVersion version) { watched_.push_back({std::move(version)}); }

void ReadAttempt::Require(StoredVersion version) { watched_.push_back({std::move(version), true}); }

void ReadAttempt::Use(const Checkpoint& opened) {
  opened.id.empty() ? Require(opened.version) : Watch(opened.version);
}

void ReadAttempt::ConfirmSuccess() {
  for (Watched& each : watched_) {
    if (!std::exchange(each.is_required, false) || IsCurrent(each.version)) continue;
    StartAgain(each.version.location);
  }
}

void ReadAttempt::ConfirmDamage() {
  NoteAnyChange(/*seems_damaged=*/true);
  if (changed_) StartAgain(*changed_);
  for (Watched& each : watched_) each.is_required = false;
}

void ReadAttempt::StartAgain(const Location& changed) {
  changed_ = changed;
  throw Overtaken(changed, 1);
}

void ReadAttempt::NoteAnyChange(bool seems_damaged) {
  for (const Watched& each : watched_) {
    if (changed_) return;
    if (seems_damaged && each.version.has_attached_files) AwaitSaveUnderWay(each.version);
    if (!IsCurrent(each.version)) changed_ = each.version.location;
  }
}

void ReadConsistently(const std::function<void(ReadAttempt&)>& read, int attempts) {
  for (int number = 1;; ++number) {
    const auto attempt = std::make_shared<ReadAttempt>();
    try {
      read(*attempt);
      if (!attempt->changed_) return attempt->ConfirmSuccess();
    } catch (const Error& error) {
      const bool seems_damaged =
          error.code() == ErrorCode::kCorrupt || error.code() == ErrorCode::kNotFound;
      if (MayBeFromWriter(error)) attempt->NoteAnyChange(seems_damaged);
      if (!attempt->changed_ || error.code() == ErrorCode::kCancelled) throw;
    }
    if (number >= attempts) throw Overtaken(*attempt->changed_, attempts);
    CheckInterrupt();
  }
}

void ReadOpened(const Checkpoint& opened, const std::function<void()>& read) {
  const auto once = [&](ReadAttempt& attempt) {
    attempt.Use(opened);
    read();
  };
  ReadConsistently(once, /*attempts=*/1);
}

void ReadChosenSteps(std::vector<Location> steps,
                     const std::function<std::vector<Location>()>& choose_again,
                     const std::function<void(const std::vector<Location>&)>& read) {
  ReadConsistently([&](ReadAttempt& attempt) {
    try {
      read(steps);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      const std::vector<Location> earlier = std::exchange(steps, choose_again());
      if (std::ranges::equal(steps, earlier, {}, &Location::path, &Location::path)) throw;
      attempt.StartAgain(earlier.front());
    }
  });
}

}  // namespace shardkeep
