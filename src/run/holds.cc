#include "run/holds.h"

#include <charconv>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "commit/commit.h"
#include "run/run_notes.h"

namespace shardkeep {
namespace {

// A hold is `hold.<step>.<writer>` in the notes folder. A notice is `.shardkeep-deleting.<writer>`
// in the run itself, since there may be no notes folder yet.
constexpr std::string_view kHoldPrefix = "hold.";
constexpr std::string_view kDeletionPrefix = ".shardkeep-deleting.";
// A hold survives several renewals that fail, and clocks that differ by a few minutes.
constexpr int64_t kHoldExpirySeconds = 600;
constexpr double kHoldRenewalSeconds = 60;
// Deleting a step takes its name away at once, so a notice that outlasts this has done its harm.
constexpr double kLongestDeletionSeconds = 60;
constexpr double kDeletionPollSeconds = 0.05;

bool HasExpired(const FileInfo& file, const Clock& clock) {
  const std::string_view writer = std::string_view(file.name).substr(file.name.rfind('.') + 1);
  return IsAbandoned(writer, file.modified_ns, clock, kHoldExpirySeconds);
}

void AwaitDeletions(const Location& run) {
  Store& store = *run.store;
  const Stopwatch waited(store.clock());
  for (const FileInfo& notice : store.List(run.path, kDeletionPrefix)) {
    while (!HasExpired(notice, store.clock()) && waited.Seconds() < kLongestDeletionSeconds &&
           store.Stat((run / notice.name).path)) {
      store.clock().Sleep(kDeletionPollSeconds);
    }
  }
}

}  // namespace

StepHold::StepHold(const Location& notes_folder, int64_t step)
    : file_(notes_folder / fmt::format("{}{}.{}", kHoldPrefix, step, id_.text())) {
  try {
    PutNote(notes_folder, BaseName(file_.path), "");
    AwaitDeletions(notes_folder.Parent());
  } catch (...) {
    Release();
    throw;
  }
  renewer_.emplace(1).Submit([file = file_] {
    for (;;) {
      Clock::System().Sleep(kHoldRenewalSeconds);
      try {
        PutNote(file.Parent(), BaseName(file.path), "");
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kCancelled) throw;
        Log(LogLevel::kWarning,
            fmt::format("could not renew the hold on a step: {}", error.what()));
      }
    }
  });
}

StepHold::~StepHold() { Release(); }

void StepHold::Release() {
  renewer_.reset();
  TryCleanUp(file_, [&] {
    if (file_.store->Stat(file_.path)) file_.store->Remove(file_.path);
  });
}

DeletionNotice::DeletionNotice(const Location& notes_folder, bool only_looks) {
  Store& store = *notes_folder.store;
  try {
    if (!only_looks) {
      file_ = notes_folder.Parent() / fmt::format("{}{}", kDeletionPrefix, id_.text());
      store.Put(file_->path, "", PutMode::kUnseen);
    }
  } catch (const Error& error) {
    // A disk that is full needs the deletion all the more.
    if (error.code() != ErrorCode::kStorage) throw;
  }
  try {
    for (const FileInfo& file : store.List(notes_folder.path, kHoldPrefix)) {
      int64_t step = -1;
      std::from_chars(file.name.data() + kHoldPrefix.size(), file.name.data() + file.name.size(),
                      step);
      if (!HasExpired(file, store.clock())) {
        held_.insert(step);
      } else if (!only_looks) {
        TryCleanUp(notes_folder, [&] { store.Remove((notes_folder / file.name).path); });
      }
    }
  } catch (...) {
    Withdraw();
    throw;
  }
}

void DeletionNotice::RemoveExpired(const Location& run) {
  for (const FileInfo& file : run.store->List(run.path, kDeletionPrefix)) {
    if (HasExpired(file, run.store->clock())) run.store->Remove((run / file.name).path);
  }
}

DeletionNotice::~DeletionNotice() { Withdraw(); }

void DeletionNotice::Withdraw() {
  if (file_) TryCleanUp(*file_, [&] { file_->store->Remove(file_->path); });
}

}  // namespace shardkeep
