#include "run/added_metrics.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <iterator>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/json_cursor.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "commit/commit.h"
#include "open/steps.h"
#include "run/run_notes.h"

namespace shardkeep {
namespace {

// A name is `metrics.<step>.<time of its commit>.<time of the addition>.<random>.json`.
constexpr std::string_view kAddedMetricsPrefix = "metrics.";
constexpr std::string_view kAddedMetricsSuffix = ".json";
// A trainer keeps them all in memory.
constexpr uint64_t kMaxAddedMetricsBytes = kMiB;

std::string AddedMetricsStem(int64_t step, int64_t committed_ns) {
  return fmt::format("{}{}.{}.", kAddedMetricsPrefix, step, committed_ns);
}

// The members of a JSON object, each with the text of its value.
using JsonMembers = std::vector<std::pair<std::string, std::string>>;

void SetMembers(const std::string& json, JsonMembers& members) {
  JsonCursor in(json);
  in.Object([&](std::string_view key) {
    auto member = std::ranges::find(members, key, &JsonMembers::value_type::first);
    if (member == members.end()) member = members.emplace(member, key, "");
    member->second = in.Skip();
  });
  in.ExpectEnd();
}

// Nothing if it has gone, and an empty object if it is damaged.
std::optional<std::string> ReadAddedMetrics(const Location& file) {
  try {
    std::string json = CheckedJson(file.store->Get(file.path, kMaxAddedMetricsBytes));
    if (!json.starts_with('{')) Fail(ErrorCode::kCorrupt, "it is not a JSON object");
    return json;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) return std::nullopt;
    if (error.code() != ErrorCode::kCorrupt) throw;
    Log(LogLevel::kWarning,
        fmt::format("the added metrics in {} do not count: {}", file.Shown(), error.what()));
    return "{}";
  }
}

}  // namespace

void AddMetrics(const Location& notes_folder, int64_t step, int64_t committed_ns,
                const std::string& json) {
  if (json.size() > kMaxAddedMetricsBytes) {
    Fail(ErrorCode::kInvalid, "the metrics take {} as JSON, but one call can add only {}",
         HumanBytes(json.size()), HumanBytes(kMaxAddedMetricsBytes));
  }
  PutNote(notes_folder,
          fmt::format("{}{:019}.{}{}", AddedMetricsStem(step, committed_ns),
                      notes_folder.store->clock().UnixNanos(), RandomHex(8), kAddedMetricsSuffix),
          json);
}

std::string AllMetricsOf(const Checkpoint& opened) {
  const std::optional<StepName> step = ParseStepName(BaseName(opened.location.path));
  if (!step) return opened.metrics;
  AddedMetrics added;
  added.Refresh(NotesFolder(opened.location.Parent(), step->prefix), step->number);
  return added.Merged(step->number, opened.committed_ns, opened.metrics);
}

void AddedMetrics::Refresh(const Location& notes_folder, std::optional<int64_t> step) {
  std::vector<FileInfo> listing;
  try {
    listing = notes_folder.store->List(
        notes_folder.path,
        fmt::format("{}{}", kAddedMetricsPrefix, step ? fmt::format("{}.", *step) : ""));
  } catch (const Error& error) {
    // Credentials may be good for one step's own prefix only.
    if (!step || error.error_number() != EACCES) throw;
  }
  std::map<std::string, std::string> files;
  for (const FileInfo& file : listing) {
    if (file.is_directory || !file.name.ends_with(kAddedMetricsSuffix)) continue;
    const auto known = files_.find(file.name);
    const std::optional<std::string> json =
        known != files_.end() ? known->second : ReadAddedMetrics(notes_folder / file.name);
    if (json) files.emplace(file.name, *json);
  }
  files_ = std::move(files);
}

std::string AddedMetrics::Merged(int64_t step, int64_t committed_ns,
                                 const std::string& saved) const {
  const std::string stem = AddedMetricsStem(step, committed_ns);
  auto file = files_.lower_bound(stem);
  if (file == files_.end() || !file->first.starts_with(stem)) return saved;
  JsonMembers members;
  if (!saved.empty() && JsonCursor(saved).Peek() == '{') SetMembers(saved, members);
  for (; file != files_.end() && file->first.starts_with(stem); ++file) {
    SetMembers(file->second, members);
  }
  JsonText fields;
  for (const auto& [key, value] : members) fields.Add(key, value);
  return fields.Object();
}

void AddedMetrics::CopyTo(const Location& notes_folder, int64_t step, int64_t committed_ns) const {
  const std::string stem = AddedMetricsStem(step, committed_ns);
  for (auto file = files_.lower_bound(stem); file != files_.end() && file->first.starts_with(stem);
       ++file) {
    if (notes_folder.store->Stat((notes_folder / file->first).path)) continue;
    PutNote(notes_folder, file->first, file->second);
  }
}

void AddedMetrics::Remove(const Location& notes_folder,
                          const std::function<bool(int64_t step)>& is_gone) {
  for (auto file = files_.begin(); file != files_.end();) {
    const std::string& name = file->first;
    int64_t step = -1;
    std::from_chars(name.data() + kAddedMetricsPrefix.size(), name.data() + name.size(), step);
    const bool goes = step >= 0 && is_gone(step);
    if (goes) notes_folder.store->Remove((notes_folder / name).path);
    file = goes ? files_.erase(file) : std::next(file);
  }
}

}  // namespace shardkeep
