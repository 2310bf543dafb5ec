// How every reader gets one whole version of a checkpoint, or a true error, while other processes
// overwrite it or delete it. Readers take no locks and write nothing. They read optimistically:
//   1. ReadConsistently calls the reader, which tells its ReadAttempt which versions it reads from.
//   2. If the reader fails, and one of those is no longer current, the failure says nothing about
//      what is stored. Back to 1.
//   3. If it succeeds, the versions that it "required" must still be current, or else back to 1.
//      A checkpoint of ours needs no such check, since its data files have names of their own.
// It gives up after kMaxReadAttempts, with an error for which IsOvertaken is true.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "store/location.h"
#include "tree/contents.h"

namespace shardkeep {

// Only a bound, so that a writer that never pauses cannot hold a reader for ever.
inline constexpr int kMaxReadAttempts = 21;

// Whether this is the kNotFound of a reader whose checkpoint was replaced at every attempt.
bool IsOvertaken(const Error& error);

// Whether a writer beside the reader could have caused this. Failing storage is no such error, but
// a network file system reports a file that another host has removed as a stale handle.
bool MayBeFromWriter(const Error& error);

// One try of a reader. Not thread-safe.
class ReadAttempt : public std::enable_shared_from_this<ReadAttempt> {
 public:
  // A failure counts only if `version` is still current then.
  void Watch(StoredVersion version);
  // So does success. For reading files whose names another save would use again.
  void Require(StoredVersion version);
  // Whichever of the two it takes to read the arrays of `opened`.
  void Use(const Checkpoint& opened);

  // Makes the check of step 3 now, for a reader that is about to publish what it has read.
  void ConfirmSuccess();
  // Makes the check of step 2 now, for a reader that reports damage instead of throwing it.
  void ConfirmDamage();

  // Ends this attempt because `changed` did. The next follows even if the exception is swallowed.
  [[noreturn]] void StartAgain(const Location& changed);

 private:
  friend void ReadConsistently(const std::function<void(ReadAttempt&)>& read, int attempts);

  struct Watched {
    StoredVersion version;
    bool is_required = false;
  };

  void NoteAnyChange(bool seems_damaged);

  std::vector<Watched> watched_;
  std::optional<Location> changed_;
};

// `read` must leave nothing behind that a later call would not replace.
void ReadConsistently(const std::function<void(ReadAttempt&)>& read,
                      int attempts = kMaxReadAttempts);

// For a reader that cannot start again, because it has handed out parts of `opened` already.
void ReadOpened(const Checkpoint& opened, const std::function<void()>& read);

// Has `read` read `steps`, which a listing gave. If it throws kNotFound and `choose_again` then
// gives other steps, because retention has moved on, it reads those instead.
void ReadChosenSteps(std::vector<Location> steps,
                     const std::function<std::vector<Location>()>& choose_again,
                     const std::function<void(const std::vector<Location>&)>& read);

}  // namespace shardkeep
