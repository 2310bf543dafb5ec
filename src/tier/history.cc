#include "tier/history.h"

#include <algorithm>

#include "base/error.h"
#include "commit/commit.h"

namespace shardkeep {
namespace {

// Two lines: the name, and the inherited id.
constexpr std::string_view kHistoryNote = "local-history";

}  // namespace

std::optional<History> ReadHistory(const Location& notes) {
  std::string text;
  try {
    text = notes.store->Get((notes / kHistoryNote).path, kKiB);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kCorrupt) throw;
  }
  if (std::ranges::count(text, '\n') != 2) return std::nullopt;
  const size_t end = text.find('\n');
  return History{text.substr(0, end), text.substr(end + 1, text.rfind('\n') - end - 1)};
}

void WriteHistory(const Location& notes, const History& history) {
  PutNote(notes, kHistoryNote, fmt::format("{}\n{}\n", history.name, history.inherited_id));
  SyncAncestors(notes);  // No step has done that yet, in a new run.
}

void ForgetHistory(const Location& notes) {
  const Location note = notes / kHistoryNote;
  if (!notes.store->Stat(note.path)) return;
  notes.store->Remove(note.path);
  notes.store->SyncDirectory(notes.path);
}

bool FollowsFrom(const std::vector<Anchor>& anchors, const Anchor& before, bool has_later) {
  // A step whose record is damaged has no id, and then the local step is needed most.
  const auto is_same = [&](const Anchor& anchor) {
    return anchor.step == before.step &&
           (anchor.id == before.id || anchor.id.empty() || before.id.empty());
  };
  const auto is_after = [&](const Anchor& anchor) { return anchor.step > before.step; };
  return std::ranges::any_of(anchors, is_same) ||
         (has_later && std::ranges::all_of(anchors, is_after));
}

}  // namespace shardkeep
