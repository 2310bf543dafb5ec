#include "run/run_directory.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "open/attempt.h"
#include "open/folder.h"
#include "open/locate.h"
#include "open/open.h"
#include "open/passed_over.h"
#include "open/version.h"
#include "record/file_names.h"
#include "record/problems.h"
#include "record/record.h"
#include "record/record_reader.h"
#include "run/removal.h"

namespace shardkeep {
namespace {

constexpr std::string_view kMetadataPath = "metadata/_ROOT_METADATA";
constexpr std::string_view kOldMetadataPath = "metadata/metadata";
// Only a bound on the padding of a step's name; a 64-bit number has at most 19 digits.
constexpr int kMaxDigits = 64;
// The newest steps may be damaged, or Orbax may have saved them.
constexpr int kStepsAskedForNotes = 4;

}  // namespace

RunDirectory::RunDirectory(Location location, StepNaming naming)
    : location_(std::move(location)), naming_(std::move(naming)) {
  const std::string prefix = naming_.prefix.value_or("");
  if (!prefix.empty() && (!IsItemName(prefix) || prefix[0] == '.' || IsTemporaryName(prefix))) {
    Fail(ErrorCode::kInvalid, "the prefix \"{}\" cannot start the name of a step's folder",
         Printable(prefix));
  }
  if (naming_.digits && (*naming_.digits < 1 || *naming_.digits > kMaxDigits)) {
    Fail(ErrorCode::kInvalid, "digits must be from 1 to {}, not {}", kMaxDigits, *naming_.digits);
  }
}

void RunDirectory::CheckIsNoCheckpoint() const {
  if (const PlaceKind kind = Identify(location_);
      kind != PlaceKind::kNothing && kind != PlaceKind::kRun) {
    Fail(ErrorCode::kInvalid,
         "{} is a checkpoint, not a run. Give the folder that holds the steps.", location_.Shown());
  }
}

void RunDirectory::AdoptNaming(const std::vector<Step>& steps) {
  std::set<std::string> prefixes;
  for (const Step& step : steps) {
    if (step.state == StepState::kCommitted) prefixes.insert(step.prefix);
  }
  if (!naming_.prefix) naming_.prefix = MainPrefix(steps);
  if (!naming_.prefix && !prefixes.empty()) {
    std::vector<std::string> shown;
    shown.reserve(prefixes.size());
    for (const std::string& prefix : prefixes) shown.push_back('"' + Printable(prefix) + '"');
    Fail(ErrorCode::kInvalid, "{} has steps with the prefixes {}. Choose one with `prefix`.",
         location_.Shown(), Abridged(shown, 5));
  }
  for (const Step& step : steps) {
    if (!naming_.digits && step.prefix == naming_.prefix && step.state == StepState::kCommitted &&
        step.digits > std::to_string(step.number).size()) {
      naming_.digits = std::min<int>(static_cast<int>(step.digits), kMaxDigits);
    }
  }
}

void RunDirectory::Refresh() {
  const std::vector<Step> steps = ListSteps(location_);
  AdoptNaming(steps);
  steps_.clear();
  for (const Step& step : steps) {
    if (step.state == StepState::kCommitted && step.prefix == naming_.prefix) {
      steps_[step.number] = {step.name, step.modified_ns};
    }
  }
}

std::vector<int64_t> RunDirectory::Numbers() const {
  std::vector<int64_t> numbers;
  numbers.reserve(steps_.size());
  for (const auto& [number, step] : steps_) numbers.push_back(number);
  return numbers;
}

std::optional<int64_t> RunDirectory::Latest() const {
  return steps_.empty() ? std::nullopt : std::optional(steps_.rbegin()->first);
}

std::string RunDirectory::PassedOverWarning() const {
  std::optional<StepName> chosen;
  if (const auto latest = Latest()) chosen = StepName{naming_.prefix.value_or(""), *latest};
  return shardkeep::PassedOverWarning(location_, location_.store->List(location_.path, ""), chosen);
}

void RunDirectory::WarnOfPassedOver() {
  const std::string warning = PassedOverWarning();
  if (std::exchange(last_warning_, warning) == warning || warning.empty()) return;
  Log(LogLevel::kWarning, warning);
}

std::optional<RunNotes> RunDirectory::Notes() {
  for (int attempt = 1;; ++attempt) {
    std::string of_step;
    bool has_gone = false;
    auto step = steps_.rbegin();
    for (int asked = 0; step != steps_.rend() && asked < kStepsAskedForNotes && of_step.empty();
         ++step, ++asked) {
      const Location location = location_ / step->second.name;
      try {
        const std::optional<Record> record = RecordIfReadable(location);
        if (record) of_step = record->run_notes;
        has_gone |= !record && asked == 0 && !IsStillCommitted(location);
      } catch (const Error& error) {
        if (!IsClosedFolder(location, error)) throw;
      }
    }
    if (!has_gone || attempt == kMaxReadAttempts) return ReadRunNotes(notes_folder(), of_step);
    Refresh();
  }
}

Retention RunDirectory::Ranking(Retention rules) {
  if (!rules.metric.empty() && rules.has_mode) return rules;
  rules = rules.RankedAs(Notes().value_or(RunNotes()).rules);
  if (rules.metric.empty()) {
    Fail(ErrorCode::kInvalid,
         "{} does not say which metric ranks its steps. Open it once with sk.Manager(run, "
         "best_metric=...), and it will remember.",
         location_.Shown());
  }
  return rules;
}

Location RunDirectory::Where(int64_t number) const {
  if (const auto known = steps_.find(number); known != steps_.end()) {
    return location_ / known->second.name;
  }
  const std::string prefix = naming_.prefix.value_or("");
  return location_ / fmt::format("{}{}{:0{}}", prefix, prefix.empty() ? "" : "_", number,
                                 naming_.digits.value_or(1));
}

RunDirectory::Saved RunDirectory::ReadSaved(const Known& step) const {
  try {
    const Checkpoint checkpoint = OpenCheckpoint(location_ / step.name);
    return {checkpoint.committed_ns, checkpoint.metrics,
            checkpoint.metrics.empty() && !checkpoint.problems.empty()};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled) throw;
    return {.unreadable = true};
  }
}

std::vector<StepFacts> RunDirectory::Facts(const Retention& retention, bool bears_failures) {
  std::vector<std::pair<const int64_t, Known>*> unread;
  for (auto& step : steps_) {
    if (!step.second.saved && (!retention.metric.empty() || retention.interval_s)) {
      unread.push_back(&step);
    }
  }
  std::mutex spending;
  ParallelFor(unread.size(), location_.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    auto& [number, step] = *unread[i];
    const SpendingInTurn in_turn(spending);
    try {
      step.saved = ReadSaved(step);
    } catch (const Error& error) {
      if (!bears_failures || error.code() != ErrorCode::kStorage) throw;
      if (std::exchange(step.has_failed, true)) return;
      Log(LogLevel::kWarning, fmt::format("step {} is kept for as long as it cannot be read: {}",
                                          number, error.what()));
    }
  });
  if (!retention.metric.empty()) added_.Refresh(notes_folder());
  std::vector<StepFacts> facts;
  facts.reserve(steps_.size());
  for (const auto& [number, step] : steps_) {
    const Saved saved = step.saved.value_or(Saved{.unreadable = step.has_failed});
    const std::string metrics = added_.Merged(number, saved.committed_ns, saved.metrics);
    facts.push_back(
        {.number = number,
         .committed_ns = saved.committed_ns != 0 ? saved.committed_ns : step.modified_ns,
         .score = ScoreIn(metrics, retention.metric),
         .unreadable = saved.unreadable,
         .has_metrics = !metrics.empty()});
  }
  return facts;
}

std::optional<int64_t> RunDirectory::Best(const Retention& retention) {
  std::vector<StepFacts> facts;
  ReadConsistently([&](ReadAttempt& attempt) {
    Refresh();
    facts = Facts(retention);
    // One that was deleted before it was read may have been the best, and made way for a better.
    for (const StepFacts& step : facts) {
      if (step.unreadable && !IsStillCommitted(Where(step.number))) attempt.StartAgain(location_);
    }
  });
  return BestStep(facts, retention);
}

std::vector<int64_t> RunDirectory::Expired(Retention retention) {
  if (retention.keeps_all()) return {};
  if (!retention.best) retention.metric.clear();  // No step needs opening for it.
  return ExpiredSteps(Facts(retention, /*bears_failures=*/true), retention);
}

void RunDirectory::ForgetRemoved() {
  const std::vector<FileInfo> listing = location_.store->List(location_.path, "");
  std::erase_if(steps_, [&](const auto& step) {
    return !std::ranges::binary_search(listing, step.second.name, {}, &FileInfo::name);
  });
}

void RunDirectory::RemoveStaleMetrics() {
  added_.Refresh(notes_folder());
  // A later step, or one that is only not known here, may be another job's.
  added_.Remove(notes_folder(), [&](int64_t step) {
    return step < Latest() && !Has(step) && !location_.store->Stat(Where(step).path);
  });
}

void RunDirectory::NoteCommitted(int64_t number) {
  std::string name(BaseName(Where(number).path));
  steps_[number] = {std::move(name)};
  if (!naming_.prefix) naming_.prefix = "";
}

std::optional<Location> RunDirectory::SetStepAside(int64_t number, const StoredVersion& version,
                                                   std::string_view label) {
  const Location& step = version.location;
  if (version.is_gone || !IsCurrent(version)) return std::nullopt;
  Location aside;
  try {
    aside = SetAside(step, label);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return std::nullopt;
  }
  // A new save may have taken the name between the check and the move.
  const std::string moved_id = VersionAt(aside).id;
  if (!moved_id.empty() && moved_id != version.id && TryToRenameFolder(aside, step)) {
    return std::nullopt;
  }
  steps_.erase(number);
  return aside;
}

std::string RunDirectory::ReadMetadata() const {
  for (const std::string_view path : {kMetadataPath, kOldMetadataPath}) {
    const Location file = location_ / path;
    if (!file.store->Stat(file.path)) continue;
    const std::string text = file.store->Get(file.path, kMaxJsonFileBytes);
    return path == kOldMetadataPath ? fmt::format(R"({{"custom_metadata":{}}})", text) : text;
  }
  return "";
}

void RunDirectory::WriteMetadata(const std::string& json) const {
  JsonText fields;
  fields.Add("internal_metadata", "{}");
  fields.Add("custom_metadata", json);
  WriteMetadataFile(fields.Object());
}

void RunDirectory::WriteMetadataFile(const std::string& text) const {
  PutFiles(location_, {{std::string(kMetadataPath), text}}, PutMode::kReplace);
}

}  // namespace shardkeep
