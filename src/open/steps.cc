#include "open/steps.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/thread_pool.h"
#include "formats/orbax/side_files.h"
#include "open/attempt.h"
#include "open/folder.h"
#include "open/unfinished.h"
#include "record/file_names.h"
#include "record/problems.h"
#include "record/record.h"

namespace shardkeep {
namespace {

constexpr std::string_view kFlaxPrefix = "checkpoint";
constexpr std::string_view kDefaultItem = "default";
// How many earlier steps have a say in whether one ought to have a commit file.
constexpr size_t kLookBack = 8;
// After this many names that only look like steps, a folder is taken not to be a run.
constexpr size_t kMaxStrangers = 32;
// One page of a bucket's listing. A longer one is made of several requests.
constexpr size_t kListingPage = 1000;

// What a step's own folder shows.
enum class Evidence : uint8_t {
  kStranger,  // It is no checkpoint.
  kEmpty,
  kUnfinished,
  kRecord,
  kCommitFile,
  kFinalName,  // Nothing but the name, which is what commits a step of Orbax before 0.12.3.
};

// Whether `folder` is from a save of ours that never got as far as its record.
bool IsOursUnfinished(const Folder& folder) {
  // Where folders can be renamed, metadata under the final name has been committed.
  const bool renames = folder.location().store->abilities().keeps_directories;
  const auto is_unfinished = [&](const Folder& tree) {
    return renames ? tree.entries().size() == 1 && tree.HasOurData()
                   : tree.HasRecord() || tree.HasOurData();
  };
  if (renames && folder.HasStepMarker()) return false;
  if (folder.HoldsTree()) return is_unfinished(folder);
  return std::ranges::any_of(folder.entries(), [&](const FileInfo& entry) {
    return entry.is_directory && is_unfinished(Folder(folder.location() / entry.name));
  });
}

Evidence ExamineFolder(const Location& step) {
  const auto has = [&](std::string_view name) {
    return step.store->Stat((step / name).path).has_value();
  };
  const bool has_record = has(kRecordName);
  if (has_record && step.store->abilities().publishes_whole_files) return Evidence::kRecord;
  if (has(orbax::kCommitFileName)) return has_record ? Evidence::kRecord : Evidence::kCommitFile;
  if (step.store->abilities().keeps_directories && HoldsUnfinishedSave(step))
    return Evidence::kUnfinished;
  const Folder folder(step);
  if (folder.HasRecord()) return Evidence::kRecord;
  if (folder.HasFile(kTombstoneName)) return Evidence::kUnfinished;
  if (folder.entries().empty()) return Evidence::kEmpty;
  if (!folder.HasStepMarker() && !folder.HoldsTree() && folder.CountTreeItems() == 0 &&
      !folder.HasFolder(kDefaultItem)) {
    return Evidence::kStranger;
  }
  if (IsOursUnfinished(folder)) return Evidence::kUnfinished;
  // In a bucket, the files of a custom item come before the commit.
  if (!step.store->abilities().keeps_directories && !folder.HasStepMarker() &&
      !folder.HoldsTree() && folder.CountTreeItems() == 0) {
    return Evidence::kUnfinished;
  }
  const bool is_suspect = !step.store->abilities().keeps_directories ||
                          folder.entries().size() == 1 ||
                          std::ranges::any_of(folder.entries(), IsTemporaryName, &FileInfo::name);
  return is_suspect && LacksCommitTime(step) ? Evidence::kUnfinished : Evidence::kFinalName;
}

// Another user's step counts as committed. So it stops only whoever goes on to read it, and no run
// looks older than it is.
Evidence ExamineIfAllowed(const Location& step) {
  try {
    return ExamineFolder(step);
  } catch (const Error& error) {
    if (!IsClosedFolder(step, error)) throw;
    return Evidence::kRecord;
  }
}

// The entries of a run that are named like steps, each examined when it is first asked about.
class PossibleSteps {
 public:
  PossibleSteps(Location run, const std::vector<FileInfo>& listing) : run_(std::move(run)) {
    for (const FileInfo& entry : listing) {
      const std::optional<StepName> name = ParseStepName(FinalName(entry.name));
      if (!name || IsLitter(entry.name) || (!entry.is_directory && name->prefix.empty())) continue;
      all_.push_back({{*name, entry.name, {}, !entry.is_directory, entry.modified_ns}, entry.size});
    }
    std::ranges::sort(all_, {}, OrderOf);
  }

  size_t size() const { return all_.size(); }
  const std::string& name(size_t i) const { return all_[i].step.name; }
  const std::string& prefix(size_t i) const { return all_[i].step.prefix; }

  // Calls with different `i` may run at once.
  Evidence Examine(size_t i) {
    std::optional<Evidence>& evidence = all_[i].evidence;
    if (!evidence) evidence = Look(all_[i]);
    return *evidence;
  }

  // Takes over what an earlier listing found in the steps that it shares with this one.
  void Inherit(const PossibleSteps& earlier) {
    for (Candidate& each : all_) {
      const auto found = std::ranges::lower_bound(earlier.all_, OrderOf(each), {}, OrderOf);
      if (found == earlier.all_.end() || found->step.name != each.step.name) continue;
      each.evidence = found->evidence;
      each.state_by_earlier_steps = found->state_by_earlier_steps;
    }
  }

  bool Has(const Step& step) const {
    return std::ranges::binary_search(all_, std::tie(step.number, step.name), {}, OrderOf);
  }

  // Looks at a folder that was not committed once more. If it is by now, that is left to be found.
  bool HasCommittedSince(size_t i) {
    Candidate& candidate = all_[i];
    if (candidate.step.is_file) return false;
    const Folder folder(run_ / candidate.step.name);
    if (!folder.HasRecord() && !folder.HasFile(orbax::kCommitFileName)) return false;
    // A record that is cut short may stay so for good.
    if (HoldsUnfinishedSave(folder.location())) return false;
    candidate.evidence.reset();
    return true;
  }

  std::optional<Step> Judge(size_t i) {
    Step step = all_[i].step;
    switch (Examine(i)) {
      case Evidence::kStranger:
        return std::nullopt;
      case Evidence::kEmpty:
        step.state = StepState::kEmpty;
        break;
      case Evidence::kUnfinished:
        step.state = StepState::kUnfinished;
        break;
      case Evidence::kFinalName:
        if (step.is_file) break;
        if (const auto known = all_[i].state_by_earlier_steps) {
          step.state = *known;
        } else {
          all_[i].state_by_earlier_steps = step.state = JudgeByEarlierSteps(i);
        }
        break;
      case Evidence::kRecord:
      case Evidence::kCommitFile:
        break;
    }
    return step;
  }

 private:
  struct Candidate {
    Step step;
    uint64_t size = 0;
    std::optional<Evidence> evidence;
    std::optional<StepState> state_by_earlier_steps;
  };

  static std::tuple<const int64_t&, const std::string&> OrderOf(const Candidate& each) {
    return std::tie(each.step.number, each.step.name);
  }

  Evidence Look(const Candidate& candidate) const {
    const Step& step = candidate.step;
    if (IsTemporaryName(step.name)) return Evidence::kUnfinished;
    if (!step.is_file) return ExamineIfAllowed(run_ / step.name);
    const bool is_flax =
        step.prefix == kFlaxPrefix || LooksLikeMsgpack(run_ / step.name, candidate.size);
    return is_flax ? Evidence::kFinalName : Evidence::kStranger;
  }

  // An unfinished step that was copied from a bucket has its final name. The lack of a commit file
  // does not show that, since a release of Orbax that writes none may have carried the run on.
  StepState JudgeByEarlierSteps(size_t i) {
    bool follows_marker = false;
    for (size_t earlier = i - std::min(i, kLookBack); earlier < i; ++earlier) {
      if (prefix(earlier) != prefix(i)) continue;
      const Evidence evidence = Examine(earlier);
      follows_marker |= evidence == Evidence::kCommitFile || evidence == Evidence::kRecord;
    }
    return follows_marker && LacksCommitTime(run_ / all_[i].step.name) ? StepState::kUnfinished
                                                                       : StepState::kCommitted;
  }

  Location run_;
  std::vector<Candidate> all_;
};

// The newest end of one listing.
struct RunEnd {
  NewestSteps steps;
  // The candidates after the newest committed one, newest first, without temporary names.
  std::vector<size_t> uncommitted;
  std::set<std::string> names;  // Of those, and of the committed ones in `steps`.
};

RunEnd EndOf(PossibleSteps& candidates) {
  RunEnd end;
  std::set<std::string> settled;
  size_t strangers = 0;
  for (size_t i = candidates.size(); i-- > 0 && strangers < kMaxStrangers;) {
    if (settled.contains(candidates.prefix(i))) continue;
    std::optional<Step> step = candidates.Judge(i);
    const bool is_committed = step && step->state == StepState::kCommitted;
    if (!IsTemporaryName(candidates.name(i))) {
      end.names.insert(candidates.name(i));
      if (!is_committed) end.uncommitted.push_back(i);
    }
    if (!step) {
      ++strangers;
    } else if (is_committed) {
      settled.insert(step->prefix);
      end.steps.committed.push_back(std::move(*step));
    } else if (step->state != StepState::kEmpty) {
      end.steps.skipped.push_back(std::move(*step));
    }
  }
  return end;
}

struct RunListing {
  std::vector<FileInfo> entries;
  bool is_disturbed = false;  // The folder's time shows that it changed while it was being read.
};

RunListing ListRunFolder(const Location& run) {
  Store& store = *run.store;
  if (!store.abilities().keeps_directories) return {store.List(run.path, "")};
  const auto time = [&] { return store.Stat(run.path).value_or(FileInfo{}).modified_ns; };
  const int64_t before = time();
  RunListing listing{store.List(run.path, "")};
  const int64_t after = time();
  // Some mounts give a folder the time of day, which shows nothing.
  listing.is_disturbed = after != before && time() == after;
  return listing;
}

// Whether a word of the prefix is one by which people name a copy of a step.
bool NamesACopy(std::string prefix) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"archive", "archived", "backup",   "bad",   "bak",      "best",  "broken", "copy",
       "debug",   "eval",     "export",   "final", "good",     "keep",  "last",   "latest",
       "old",     "orig",     "original", "prev",  "previous", "saved", "temp",   "tmp"});
  for (char& c : prefix) {
    const auto byte = static_cast<unsigned char>(c);
    c = std::isalpha(byte) != 0 ? static_cast<char>(std::tolower(byte)) : ' ';
  }
  return std::ranges::any_of(kWords, [&](std::string_view word) {
    return (" " + prefix + " ").find(fmt::format(" {} ", word)) != std::string::npos;
  });
}

enum class Wanted : uint8_t { kAnyStep, kNewestSteps, kAllSteps };

// A listing is sure to show only the names that are there from its start to its end, and examining
// them takes more time. So it may miss both the step that is being deleted and its successor.
//   1. Examine the steps of a listing. One page from a bucket is the state at an instant, so it is
//      enough if its newest step is committed.
//   2. Look again at the steps after the newest committed one, oldest first. A step is deleted only
//      after a later one has committed, so in this order the two cannot both be missed.
//   3. List again, and examine what is new.
//   4. Stop if the newest committed step has been committed since the listing before, for then it
//      was the newest. Stop too if nothing has changed at this end of the run. Otherwise back to 2.
PossibleSteps ExamineRun(const Location& run, const std::vector<FileInfo>& first, Wanted wanted) {
  const auto examine = [&](PossibleSteps& candidates) {
    if (wanted == Wanted::kAllSteps) {
      ParallelFor(candidates.size(), run.store->traits().parallelism,
                  [&](size_t i, int /*worker*/) { candidates.Examine(i); });
    }
    return EndOf(candidates);
  };
  PossibleSteps candidates(run, first);
  RunEnd end = examine(candidates);
  const bool has_committed = !end.steps.committed.empty();
  const bool is_instant = !run.store->abilities().keeps_directories && first.size() < kListingPage;
  if (wanted == Wanted::kAnyStep && (has_committed || !end.steps.skipped.empty()))
    return candidates;
  if (is_instant && end.uncommitted.empty() && (has_committed || wanted == Wanted::kAnyStep)) {
    return candidates;
  }
  for (int listings = 1; listings < kMaxReadAttempts; ++listings) {
    std::set<std::string> committed_since;
    for (size_t i = end.uncommitted.size(); i-- > 0;) {
      if (!candidates.HasCommittedSince(end.uncommitted[i])) continue;
      committed_since.insert(candidates.name(end.uncommitted[i]));
    }
    const RunListing listing = ListRunFolder(run);
    PossibleSteps next(run, listing.entries);
    next.Inherit(candidates);
    RunEnd next_end = examine(next);
    const auto is_new = [&](const Step& step) {
      return !candidates.Has(step) || committed_since.contains(step.name);
    };
    if (std::ranges::any_of(next_end.steps.committed, is_new) ||
        (!listing.is_disturbed && committed_since.empty() && next_end.names == end.names)) {
      return next;
    }
    candidates = std::move(next);
    end = std::move(next_end);
  }
  // The same step in so many listings is the newest, and what keeps changing is something else.
  if (!end.steps.committed.empty()) return candidates;
  Fail(ErrorCode::kStorage,
       "cannot tell which steps {} has: it changed during each of {} listings. Try again, or have "
       "its writer keep more steps.",
       run.Shown(), kMaxReadAttempts);
}

}  // namespace

bool LacksCommitTime(const Location& step) {
  orbax::StepMetadata metadata;
  const Problem problem = ParseJsonFile(step, orbax::kStepMetadataName,
                                        [&](auto json) { ParseStepMetadata(json, metadata); });
  return !problem && metadata.committed_ns == 0;
}

std::optional<StepName> ParseStepName(std::string_view name) {
  const size_t underscore = name.rfind('_');
  const std::string_view digits = name.substr(underscore + 1);
  StepName step{.digits = digits.size()};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), step.number);
  if (error != std::errc() || end != digits.end() || digits[0] == '-' || underscore == 0 ||
      IsTemporaryName(name)) {
    return std::nullopt;
  }
  if (underscore != std::string_view::npos) step.prefix = name.substr(0, underscore);
  return step;
}

std::vector<Step> ListSteps(const Location& run) {
  PossibleSteps candidates = ExamineRun(run, run.store->List(run.path, ""), Wanted::kAllSteps);
  std::vector<Step> steps;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (std::optional<Step> step = candidates.Judge(i)) steps.push_back(std::move(*step));
  }
  return steps;
}

std::optional<std::string> MainPrefix(std::span<const Step> steps) {
  std::map<std::string, int64_t> newest;
  for (const Step& step : steps) {
    if (step.state != StepState::kCommitted) continue;
    newest[step.prefix] = std::max(newest[step.prefix], step.number);
  }
  if (newest.size() == 1) return newest.begin()->first;
  const int64_t plain = newest.contains("") ? newest[""] : -1;
  std::erase_if(newest, [&](const auto& each) {
    return !each.first.empty() && (each.second <= plain || NamesACopy(each.first));
  });
  if (newest.size() == 1) return newest.begin()->first;
  return std::nullopt;
}

std::optional<StepName> LatestOwnStep(std::span<const Step> steps) {
  const std::optional<std::string> prefix = MainPrefix(steps);
  std::optional<StepName> latest;
  for (const Step& step : steps) {
    if (step.state == StepState::kCommitted && step.prefix == prefix) latest = step;
  }
  return latest;
}

NewestSteps FindNewestSteps(const Location& run, const std::vector<FileInfo>& listing) {
  PossibleSteps candidates = ExamineRun(run, listing, Wanted::kNewestSteps);
  return EndOf(candidates).steps;
}

bool HasSteps(const Location& run, const std::vector<FileInfo>& listing) {
  PossibleSteps candidates = ExamineRun(run, listing, Wanted::kAnyStep);
  const NewestSteps newest = EndOf(candidates).steps;
  return !newest.committed.empty() || !newest.skipped.empty();
}

bool IsStillCommitted(const Location& step) {
  const std::optional<FileInfo> info = step.store->Stat(step.path);
  if (!info || !info->is_directory) return info.has_value();
  const Evidence evidence = ExamineFolder(step);
  return evidence == Evidence::kRecord || evidence == Evidence::kCommitFile ||
         evidence == Evidence::kFinalName;
}

}  // namespace shardkeep
