#include "open/steps.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <tuple>
#include <utility>

#include "base/thread_pool.h"
#include "formats/orbax/side_files.h"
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

// What a step's own folder shows.
enum class Evidence : uint8_t {
  kStranger,  // It is no checkpoint.
  kEmpty,
  kUnfinished,
  kRecord,
  kCommitFile,
  kFinalName,  // Nothing but the name, which is what commits a step of Orbax before 0.12.3.
};

// Orbax writes this file first and fills in the time last.
bool LacksCommitTime(const Location& step) {
  orbax::StepMetadata metadata;
  const Problem problem = ParseJsonFile(step, orbax::kStepMetadataName,
                                        [&](auto json) { ParseStepMetadata(json, metadata); });
  return !problem && metadata.committed_ns == 0;
}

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

// The entries of a run that are named like steps, each examined when it is first asked about.
class Candidates {
 public:
  Candidates(Location run, const std::vector<FileInfo>& listing) : run_(std::move(run)) {
    for (const FileInfo& entry : listing) {
      const std::optional<StepName> name = ParseStepName(FinalName(entry.name));
      if (!name || IsLitter(entry.name) || (!entry.is_directory && name->prefix.empty())) continue;
      all_.push_back({{*name, entry.name, {}, !entry.is_directory, entry.modified_ns}, entry.size});
    }
    std::ranges::sort(
        all_, {}, [](const Candidate& each) { return std::tie(each.step.number, each.step.name); });
  }

  size_t size() const { return all_.size(); }
  const std::string& prefix(size_t i) const { return all_[i].step.prefix; }

  // Calls with different `i` may run at once.
  Evidence Examine(size_t i) {
    std::optional<Evidence>& evidence = all_[i].evidence;
    if (!evidence) evidence = Look(all_[i]);
    return *evidence;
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
        if (!step.is_file) step.state = JudgeByEarlierSteps(i);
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
  };

  Evidence Look(const Candidate& candidate) const {
    const Step& step = candidate.step;
    if (IsTemporaryName(step.name)) return Evidence::kUnfinished;
    if (!step.is_file) return ExamineFolder(run_ / step.name);
    const bool is_flax =
        step.prefix == kFlaxPrefix || LooksLikeMsgpack(run_ / step.name, candidate.size);
    return is_flax ? Evidence::kFinalName : Evidence::kStranger;
  }

  // An unfinished step that was copied from a bucket has its final name. Steps of ours have a
  // commit file too, but any release of Orbax may carry on after them.
  StepState JudgeByEarlierSteps(size_t i) {
    bool follows_commit_file = false;
    bool follows_record = false;
    for (size_t earlier = i - std::min(i, kLookBack); earlier < i; ++earlier) {
      if (prefix(earlier) != prefix(i)) continue;
      follows_commit_file |= Examine(earlier) == Evidence::kCommitFile;
      follows_record |= Examine(earlier) == Evidence::kRecord;
    }
    if ((follows_commit_file || follows_record) && LacksCommitTime(run_ / all_[i].step.name)) {
      return StepState::kUnfinished;
    }
    return follows_commit_file ? StepState::kUnconfirmed : StepState::kCommitted;
  }

  const Location run_;
  std::vector<Candidate> all_;
};

}  // namespace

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
  Candidates candidates(run, run.store->List(run.path, ""));
  ParallelFor(candidates.size(), run.store->traits().parallelism,
              [&](size_t i, int /*worker*/) { candidates.Examine(i); });
  std::vector<Step> steps;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (std::optional<Step> step = candidates.Judge(i)) steps.push_back(std::move(*step));
  }
  return steps;
}

NewestSteps FindNewestSteps(const Location& run, const std::vector<FileInfo>& listing) {
  Candidates candidates(run, listing);
  NewestSteps newest;
  std::set<std::string> settled;
  size_t strangers = 0;
  for (size_t i = candidates.size(); i-- > 0 && strangers < kMaxStrangers;) {
    if (settled.contains(candidates.prefix(i))) continue;
    std::optional<Step> step = candidates.Judge(i);
    if (!step) {
      ++strangers;
    } else if (step->state == StepState::kCommitted) {
      settled.insert(step->prefix);
      newest.committed.push_back(std::move(*step));
    } else if (step->state != StepState::kEmpty) {
      newest.skipped.push_back(std::move(*step));
    }
  }
  return newest;
}

}  // namespace shardkeep
