#include "run/run_notes.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <functional>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "base/json_cursor.h"
#include "base/log.h"
#include "commit/commit.h"

namespace shardkeep {
namespace {

constexpr std::string_view kNotesFolderName = ".shardkeep-run";
constexpr std::string_view kNotesName = "run.json";
// A real one has a few hundred bytes.
constexpr uint64_t kMaxNotesBytes = kMiB;

JsonText FieldsOfRules(const Retention& rules) {
  JsonText fields;
  if (rules.newest) fields.Add("keep", std::to_string(*rules.newest));
  if (rules.multiple) fields.Add("keep_every", std::to_string(*rules.multiple));
  if (rules.best) fields.Add("keep_best", std::to_string(*rules.best));
  if (rules.interval_s) fields.Add("keep_interval_seconds", fmt::format("{}", *rules.interval_s));
  if (!rules.metric.empty()) {
    fields.Add("best_metric", JsonQuoted(rules.metric));
    fields.Add("best_mode", JsonQuoted(rules.higher_is_better ? "max" : "min"));
  }
  return fields;
}

double ParseSecondsOfNote(JsonCursor& in) {
  const double seconds = in.Number().value_or(-1);
  if (!std::isfinite(seconds) || seconds < 0) Fail(ErrorCode::kCorrupt, "a time is out of range");
  return seconds;
}

// Here and below, a field that a later release may add is passed over.
EarlierRules ParseRulesOfNote(JsonCursor& in) {
  EarlierRules parsed;
  Retention& rules = parsed.rules;
  in.Object([&](std::string_view key) {
    if (key == "keep") return void(rules.newest = in.Integer());
    if (key == "keep_every") return void(rules.multiple = in.Integer());
    if (key == "keep_best") return void(rules.best = in.Integer());
    if (key == "keep_interval_seconds") return void(rules.interval_s = ParseSecondsOfNote(in));
    if (key == "best_metric") return void(rules.metric = in.String());
    if (key == "best_mode") return void(rules.higher_is_better = in.String() == "max");
    if (key == "through_step") return void(parsed.through_step = in.Integer());
    in.Skip();
  });
  rules.Check();
  return parsed;
}

RunNotes ParseRunNotes(std::string_view text) {
  RunNotes notes;
  JsonCursor in(text);
  in.Object([&](std::string_view key) {
    if (key == "rules") return void(notes.rules = ParseRulesOfNote(in).rules);
    if (key == "earlier_rules")
      return in.Array([&] { notes.earlier.push_back(ParseRulesOfNote(in)); });
    if (key == "saves")
      return void(notes.cost.saves = std::clamp<int64_t>(in.Integer(), 0, INT64_MAX / 2));
    if (key == "paused_seconds") return void(notes.cost.paused_s = ParseSecondsOfNote(in));
    if (key == "elapsed_seconds") return void(notes.cost.elapsed_s = ParseSecondsOfNote(in));
    if (key == "finished_at") return void(notes.finished_at = in.Integer());
    in.Skip();
  });
  in.ExpectEnd();
  return notes;
}

std::optional<RunNotes> NotesIfReadable(const std::string& where,
                                        const std::function<std::string()>& read) {
  try {
    return ParseRunNotes(read());
  } catch (const Error& error) {
    // A failure that may pass must not have the notes taken for absent, and then replaced.
    const bool may_pass = error.code() == ErrorCode::kStorage && error.error_number() != EACCES;
    if (error.code() == ErrorCode::kCancelled || may_pass) throw;
    if (error.code() != ErrorCode::kNotFound) {
      Log(LogLevel::kWarning,
          fmt::format("going on without the notes in {}: {}", where, error.what()));
    }
    return std::nullopt;
  }
}

}  // namespace

Location NotesFolder(const Location& run, std::string_view prefix) {
  return run / fmt::format("{}{}{}", kNotesFolderName, prefix.empty() ? "" : "-", prefix);
}

std::optional<RunNotes> ReadRunNotes(const Location& folder, std::string_view of_step) {
  const Location file = folder / kNotesName;
  std::optional<RunNotes> filed =
      NotesIfReadable(file.Shown(), [&] { return file.store->Get(file.path, kMaxNotesBytes); });
  if (of_step.empty()) return filed;
  std::optional<RunNotes> notes = NotesIfReadable("the latest step of " + folder.Parent().Shown(),
                                                  [&] { return std::string(of_step); });
  if (!notes || (filed && filed->cost.saves >= notes->cost.saves)) return filed;
  return notes;
}

std::string EncodeRunNotes(const RunNotes& notes) {
  JsonText earlier;
  for (const EarlierRules& each : notes.earlier) {
    JsonText rules = FieldsOfRules(each.rules);
    rules.Add("through_step", std::to_string(each.through_step));
    earlier.Add(rules.Object());
  }
  JsonText fields;
  fields.Add("rules", FieldsOfRules(notes.rules).Object());
  fields.Add("earlier_rules", earlier.List());
  fields.Add("saves", std::to_string(notes.cost.saves));
  fields.Add("paused_seconds", fmt::format("{}", notes.cost.paused_s));
  fields.Add("elapsed_seconds", fmt::format("{}", notes.cost.elapsed_s));
  if (notes.finished_at) fields.Add("finished_at", std::to_string(*notes.finished_at));
  return fields.Object();
}

void WriteRunNotes(const Location& folder, const RunNotes& notes) {
  PutNote(folder, kNotesName, EncodeRunNotes(notes) + "\n");
}

}  // namespace shardkeep
