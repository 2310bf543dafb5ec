#include "load/load.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commit/pending.h"

namespace shardkeep {

Checkpoint OpenForLoad(const Location& location, const OpenOptions& options) {
  WaitForSavesAt(location);
  return OpenCheckpoint(location, options);
}

void ReadCheckpoint(const Location& location, const std::function<void(Checkpoint)>& read) {
  ReadCheckpoint(location, {.skip_long_listing = true},
                 [&](Checkpoint opened, ReadAttempt& /*attempt*/) { read(std::move(opened)); });
}

void ReadCheckpoint(const Location& location, const OpenOptions& options,
                    const std::function<void(Checkpoint, ReadAttempt&)>& read) {
  ReadConsistently([&](ReadAttempt& attempt) {
    Checkpoint opened = OpenForLoad(location, options);
    attempt.Use(opened);
    read(std::move(opened), attempt);
  });
}

void WarnOfProblems(const Checkpoint& checkpoint) {
  if (checkpoint.problems.empty()) return;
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
