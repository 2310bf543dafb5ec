#include "tools/inspect/listing.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/orbax/key_space.h"
#include "open/attempt.h"
#include "open/every_step.h"
#include "open/folder.h"
#include "open/locate.h"
#include "open/open.h"
#include "open/passed_over.h"
#include "run/added_metrics.h"

namespace shardkeep {
namespace {

// Keeps the list of names in an error short.
constexpr size_t kNamesShown = 5;
// The names of leaves are long, so they may have one more slip than a single word.
constexpr size_t kMaxTyposInName = 3;

StepSummary SummaryOfFiles(const Location& run, const Step& step) {
  const Location location = run / step.name;
  StepSummary summary{.step = step, .time_ns = step.modified_ns};
  const std::vector<FileInfo> files =
      step.is_file ? std::vector{run.store->Stat(location.path).value_or(FileInfo{})}
                   : run.store->Walk(location.path);
  for (const FileInfo& file : files) {
    summary.stored_bytes += file.size;
    summary.time_ns = std::max(summary.time_ns, file.modified_ns);
    if (file.inode != 0) summary.linkable_files.emplace_back(file).name = {};
  }
  return summary;
}

StepSummary Summarize(const Location& run, const Step& step) {
  StepSummary summary = SummaryOfFiles(run, step);
  if (step.state != StepState::kCommitted) return summary;
  try {
    Checkpoint checkpoint = OpenCheckpoint(run / step.name);
    if (checkpoint.committed_ns != 0) summary.time_ns = checkpoint.committed_ns;
    summary.committed_ns = checkpoint.committed_ns;
    summary.run_notes = std::move(checkpoint.run_notes);
    summary.metrics = std::move(checkpoint.metrics);
    summary.has_problems = !checkpoint.problems.empty();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled ||
        error.code() == ErrorCode::kNotFound) {
      throw;
    }
    summary.has_problems = true;
  }
  return summary;
}

std::vector<StepSummary> SummarizeSteps(const Location& run) {
  std::mutex mutex;
  std::map<std::string, StepSummary> by_name;
  const auto note = [&](StepSummary summary) {
    const std::lock_guard lock(mutex);
    StepSummary& noted = by_name[summary.step.name];
    noted = std::move(summary);
  };
  const std::vector<Step> steps = ReadEveryStep(
      run, run.store->traits().parallelism, [&](const Step& step) { note(Summarize(run, step)); },
      [&](const Step& step, const Error& /*error*/) {
        StepSummary summary = SummaryOfFiles(run, step);
        summary.has_problems = true;
        note(std::move(summary));
      });
  std::vector<StepSummary> summaries;
  summaries.reserve(steps.size());
  for (const Step& step : steps) summaries.push_back(by_name.at(step.name));
  return summaries;
}

uint64_t DistinctBytes(const std::vector<StepSummary>& steps) {
  // Steps that are links may be on other disks, whose inodes have the same numbers.
  std::set<std::tuple<uint64_t, uint64_t, int64_t>> seen;
  uint64_t bytes = 0;
  for (const StepSummary& step : steps) {
    bytes += step.stored_bytes;
    for (const FileInfo& file : step.linkable_files) {
      if (!seen.emplace(file.inode, file.size, file.modified_ns).second) bytes -= file.size;
    }
  }
  return bytes;
}

void AddRawKeys(const Location& directory, const std::string& item, std::vector<RawKey>& keys) {
  orbax::TreeFiles files(directory / item);
  const orbax::KeySpace space(files);
  for (const orbax::StoredKey& stored : space.keys()) {
    RawKey& key = keys.emplace_back(RawKey{JoinPath(item, stored.key), stored.value.size()});
    if (stored.value.inline_bytes) continue;
    Budget::Spend(space.paths()[stored.value.file].size());
    key.file = JoinPath(item, space.paths()[stored.value.file]);
    key.offset = stored.value.offset;
  }
}

std::vector<RawKey> RawKeysAt(const Place& place) {
  const Budget budget;
  if (place.kind == PlaceKind::kFile || place.kind == PlaceKind::kModel) {
    Fail(ErrorCode::kInvalid, "{} is a single file, which has no store keys",
         place.location.Shown());
  }
  std::vector<RawKey> keys;
  if (place.kind != PlaceKind::kStep) {
    AddRawKeys(place.location, "", keys);
    return keys;
  }
  const Folder step(place.location);
  for (const FileInfo& entry : step.entries()) {
    if (entry.is_directory) AddRawKeys(place.location, entry.name, keys);
  }
  return keys;
}

}  // namespace

std::string_view NameOf(StepState state) {
  constexpr std::array<std::string_view, 3> kNames = {"committed", "unfinished", "empty"};
  return kNames[static_cast<size_t>(state)];
}

RunSummary SummarizeRun(const Location& run) {
  RunSummary summary{run, SummarizeSteps(run)};
  summary.stored_bytes = DistinctBytes(summary.steps);
  std::vector<Step> steps(summary.steps.size());
  std::ranges::transform(summary.steps, steps.begin(), &StepSummary::step);
  const std::optional<StepName> latest = LatestOwnStep(steps);
  if (!latest) return summary;

  const Location notes_folder = NotesFolder(run, latest->prefix);
  std::string_view of_step;
  for (const StepSummary& each : summary.steps) {
    if (each.step.prefix == latest->prefix && !each.run_notes.empty()) of_step = each.run_notes;
  }
  summary.notes = ReadRunNotes(notes_folder, of_step);
  summary.has_finished = summary.notes && summary.notes->HasFinished(latest->number);
  summary.passed_over = PassedOver(run, run.store->List(run.path, ""), latest);
  const Retention ranking = summary.notes.value_or(RunNotes()).rules;
  AddedMetrics added;
  added.Refresh(notes_folder);
  std::vector<StepFacts> facts;
  std::map<int64_t, std::string> names;
  for (StepSummary& each : summary.steps) {
    const Step& step = each.step;
    if (step.state != StepState::kCommitted || step.prefix != latest->prefix) continue;
    each.metrics = added.Merged(step.number, each.committed_ns, each.metrics);
    facts.push_back({step.number, each.time_ns, ScoreIn(each.metrics, ranking.metric)});
    summary.latest = names[step.number] = step.name;
  }
  if (const auto best = BestStep(facts, ranking); best && !ranking.metric.empty())
    summary.best = names[*best];
  return summary;
}

std::vector<RawKey> ListRawKeys(const Location& location) {
  std::vector<RawKey> keys;
  ReadConsistently([&](ReadAttempt& attempt) {
    const Place place = LocateCheckpoint(location);
    attempt.Require(WatchPlace(place, location, attempt));
    keys = RawKeysAt(place);
  });
  return keys;
}

const Leaf& FindLeaf(const Checkpoint& checkpoint, std::string_view name) {
  std::vector<std::string> quoted;
  const Leaf* found = nullptr;
  for (const Leaf& leaf : checkpoint.leaves) {
    if (Shown(leaf.path) == name) return leaf;
    if (NameOf(leaf.path) != name) continue;
    found = &leaf;
    quoted.push_back(Shown(leaf.path));
  }
  if (quoted.size() == 1) return *found;
  if (found != nullptr) {
    Fail(ErrorCode::kInvalid, "several leaves are named {}. Give one with its quotes: {}",
         Printable(name), Abridged(quoted, kNamesShown));
  }
  std::vector<std::string> names;
  names.reserve(checkpoint.leaves.size());
  for (const Leaf& leaf : checkpoint.leaves) names.push_back(NameOf(leaf.path));
  const auto holds_it = [&](std::string_view own) { return own.find(name) != std::string::npos; };
  std::vector<std::string> similar;
  for (const size_t i : LikelyMeant(name, names, kMaxTyposInName, holds_it)) {
    similar.push_back(Shown(checkpoint.leaves[i].path));
  }
  Fail(ErrorCode::kNotFound, "{} has no leaf named {}. {}", checkpoint.location.Shown(),
       Printable(name),
       similar.empty() ? fmt::format("See `shardkeep ls {}`.", ShellWord(checkpoint.location))
                       : fmt::format("Did you mean {}?", Abridged(similar, kNamesShown)));
}

}  // namespace shardkeep
