#include "load/load.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/pending.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// Only a bound, so that a writer that overwrites without pause cannot hold a reader for ever.
constexpr int kMaxRetries = 20;

// Whether a checkpoint that was replaced under its reader could have caused this.
bool MayBeFromReplacement(const Error& error) {
  return error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kCorrupt;
}

// A checkpoint that is overwritten while it is opened seems absent or damaged, so a problem counts
// only once two attempts in a row have shown it.
Checkpoint OpenSteadily(const Location& location, const OpenOptions& options) {
  std::string last_problem;
  for (int attempt = 1;; ++attempt) {
    const auto is_real = [&](const std::string& fault) {
      return std::exchange(last_problem, fault) == fault || attempt == kMaxRetries;
    };
    try {
      Checkpoint opened = OpenCheckpoint(location, options);
      if (opened.problems.empty() || is_real(opened.id + opened.problems[0].message)) return opened;
    } catch (const Error& error) {
      if (!MayBeFromReplacement(error) || is_real(error.what())) throw;
    }
  }
}

// An in-place commit writes the index files after the record, so a reader that arrives in between
// finds them missing or stale, though nothing is wrong.
bool MayStillBeSettling(const Checkpoint& checkpoint) {
  // Only a bound on how long a writer may take over those few small files.
  constexpr int64_t kSettlingNanos = 60 * kNanosPerSecond;
  return !checkpoint.id.empty() &&
         checkpoint.committed_ns >
             checkpoint.directory.store->clock().UnixNanos() - kSettlingNanos &&
         IsWriterAlive(checkpoint.id) != false &&
         std::ranges::none_of(checkpoint.problems, &Problem::loses_data);
}

}  // namespace

Checkpoint OpenForLoad(const Location& location, const OpenOptions& options) {
  WaitForSavesAt(location);
  return OpenSteadily(location, options);
}

void ReadCheckpoint(const Location& location, const std::function<void(Checkpoint)>& read) {
  const OpenOptions options{.skip_long_listing = true};
  for (int retries = 0;; ++retries) {
    Checkpoint opened = OpenForLoad(location, options);
    const std::string id = opened.id;
    const std::string path = opened.location.path;
    try {
      return read(std::move(opened));
    } catch (const Error& error) {
      if (!MayBeFromReplacement(error) || retries == kMaxRetries) throw;
      const Checkpoint now = OpenSteadily(location, options);
      if (now.id == id && now.location.path == path) throw;
    }
  }
}

void WarnOfProblems(const Checkpoint& checkpoint) {
  if (checkpoint.problems.empty() || MayStillBeSettling(checkpoint)) return;
  std::vector<std::string> messages;
  messages.reserve(checkpoint.problems.size());
  for (const Problem& problem : checkpoint.problems) messages.push_back(problem.message);
  Log(LogLevel::kWarning,
      fmt::format("{0} has a fault, though what was asked for could be read: {1}\n"
                  "Mend it with `shardkeep repair {0} --out NEW_FOLDER`, or `--in-place`.",
                  checkpoint.location.Shown(), Abridged(messages, 3, "; ")));
}

void WarnOfCustomItems(const Checkpoint& checkpoint) {
  if (checkpoint.custom_items.empty()) return;
  std::vector<std::string> folders;
  folders.reserve(checkpoint.custom_items.size());
  for (const std::string& item : checkpoint.custom_items) {
    folders.push_back((checkpoint.directory / item).Shown());
  }
  Log(LogLevel::kWarning,
      fmt::format("not loaded, being in a custom handler's own format: {}. Restore that with its "
                  "handler, through shardkeep.orbax; with `select`, or `like` and "
                  "extra=\"ignore\", this is not logged.",
                  Abridged(folders, 5)));
}

void CheckNotLost(const Checkpoint& checkpoint, std::span<const size_t> leaves) {
  std::vector<std::string> names;
  std::string reason;
  for (const size_t index : leaves) {
    const Leaf& leaf = checkpoint.leaves.at(index);
    if (leaf.lost.empty()) continue;
    if (names.empty()) reason = leaf.lost;
    names.push_back(Shown(leaf.path));
  }
  if (names.empty()) return;
  Fail(ErrorCode::kCorrupt,
       "cannot load {1} from {0}: {2}\nRun `shardkeep verify {0}` to see what is still intact.",
       checkpoint.location.Shown(), Abridged(names, 5), reason);
}

}  // namespace shardkeep
