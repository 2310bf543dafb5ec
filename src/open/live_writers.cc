#include "open/live_writers.h"

#include <algorithm>
#include <cerrno>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "formats/safetensors/format.h"
#include "open/version.h"
#include "record/file_names.h"
#include "record/record_reader.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

// Only a bound on how long a writer may take over the few operations in question.
constexpr int64_t kSettlingSeconds = 60;
// A save to a disk writes a block far more often than this.
constexpr double kWritePeriodSeconds = 2;
// A disk settles within milliseconds, and a bucket takes a few requests.
constexpr double kFirstPauseSeconds = 0.001;
constexpr double kLongestPauseSeconds = 0.25;

void WaitWhile(const Location& location, const std::function<bool()>& is_unsettled,
               double limit_s = kSettlingSeconds) {
  Clock& clock = location.store->clock();
  const Stopwatch waited(clock);
  for (double pause_s = kFirstPauseSeconds; is_unsettled() && waited.Seconds() < limit_s;
       pause_s = std::min(pause_s * 1.5, kLongestPauseSeconds)) {
    clock.Sleep(pause_s);
  }
}

bool IsRecent(const Location& location, int64_t time_ns) {
  return time_ns > location.store->clock().UnixNanos() - kSettlingSeconds * kNanosPerSecond;
}

// Credentials may be good for one checkpoint's own prefix only.
bool FalseIfDenied(const std::function<bool()>& look_above) {
  try {
    return look_above();
  } catch (const Error& error) {
    if (error.error_number() != EACCES && error.error_number() != EPERM) throw;
    return false;
  }
}

bool IsLiveStaging(const Location& folder, const FileInfo& entry) {
  const size_t start = FinalName(entry.name).size() + kTemporaryMark.size() + 1;
  const std::optional<std::string_view> id =
      start < entry.name.size() ? LeadingWriterId(entry.name.c_str() + start) : std::nullopt;
  // A folder in a bucket has no time.
  return id &&
         (entry.modified_ns == 0 ? IsWriterAlive(*id) != false
                                 : !IsAbandoned(*id, entry.modified_ns, folder.store->clock()));
}

bool HasLiveStaging(const Location& location) {
  if (location.path.empty()) return false;
  const Location folder = location.Parent();
  const std::string prefix = fmt::format("{}{}", BaseName(location.path), kTemporaryMark);
  return FalseIfDenied([&] {
    return std::ranges::any_of(folder.store->List(folder.path, prefix),
                               [&](const FileInfo& entry) { return IsLiveStaging(folder, entry); });
  });
}

bool MayBeWritingIndexFiles(const Location& top, const std::string& bytes, const Record& record) {
  if (!IsRecent(top, record.committed_ns) || IsWriterAlive(record.id) == false) return false;
  // In this order: the old marker goes before the copy is written, and the new one comes last.
  return ReadIndexFile(top / kRecordCopyName) != bytes ||
         !top.store->Stat((top / orbax::kCommitFileName).path);
}

// On some mounts a record is missing, or cut short, while a live writer moves its draft there.
bool IsRecordBeingMoved(const Location& folder) {
  Store& store = *folder.store;
  if (!store.abilities().keeps_directories) return false;
  const auto is_live = [&](const FileInfo& draft) {
    const std::optional<std::string_view> writer = WriterOfDraft(draft.name);
    return writer && IsRecent(folder, draft.modified_ns) && IsWriterAlive(*writer) != false;
  };
  return std::ranges::any_of(store.List(folder.path, DraftPath(kRecordName, "")), is_live);
}

bool IsHalfwayRecorded(const Location& folder, bool may_be_item = true) {
  const auto is_step_halfway = [&] {
    return may_be_item && !folder.path.empty() &&
           FalseIfDenied([&] { return IsHalfwayRecorded(folder.Parent(), false); });
  };
  Record record;
  std::optional<std::string> bytes;
  try {
    bytes = ReadIndexFile(folder / kRecordName);
    if (bytes) record = DecodeRecord(*bytes);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled) throw;
    return IsRecordBeingMoved(folder);
  }
  if (!bytes && IsRecordBeingMoved(folder)) return true;
  if (!bytes || IsRecordOfItem(record)) return is_step_halfway();
  if (MayBeWritingIndexFiles(folder, *bytes, record)) return true;
  const std::optional<FileInfo> tombstone = folder.store->Stat((folder / kTombstoneName).path);
  return tombstone && IsRecent(folder, tombstone->modified_ns);
}

// Whether any model in `folder` whose name starts with `prefix` is being published.
bool IsHalfwayPublished(const Location& folder, std::string_view prefix) {
  const std::vector<FileInfo> entries = folder.store->List(folder.path, prefix);
  const auto has = [&](std::string_view name) {
    return std::ranges::binary_search(entries, name, std::less(), &FileInfo::name);
  };
  return std::ranges::any_of(entries, [&](const FileInfo& staging) {
    const std::string_view model = FinalName(staging.name);
    if (!model.ends_with(safetensors::kSuffix) || !IsLiveStaging(folder, staging)) return false;
    const bool has_index = has(fmt::format("{}{}", model, safetensors::kIndexSuffix));
    if (has_index || has(model)) return has_index && has(model);
    const std::string_view stem = model.substr(0, model.size() - safetensors::kSuffix.size());
    // Shards that are written under their final names lack an index for as long as that takes.
    return folder.store->abilities().keeps_directories &&
           std::ranges::any_of(entries, [&](const FileInfo& entry) {
             return entry.name.starts_with(stem) && safetensors::IsShardName(entry.name);
           });
  });
}

// On some mounts a file of a model is cut short while the holder of the model's lease moves it.
bool IsLeaseHeld(const Location& folder, std::string_view stem) {
  Store& store = *folder.store;
  if (!store.abilities().keeps_directories) return false;
  const Location lease =
      folder / fmt::format("{}{}{}-{}", stem, safetensors::kSuffix, kTemporaryMark, kLeaseId);
  return std::ranges::any_of(store.List(lease.path, ""), [&](const FileInfo& holder) {
    return IsRecent(lease, holder.modified_ns) && IsWriterAlive(holder.name) != false;
  });
}

bool IsVersionHalfway(const StoredVersion& version) {
  const Location& location = version.location;
  const std::string_view name = BaseName(location.path);
  const bool names_model = name.ends_with(safetensors::kSuffix) || safetensors::IsIndexName(name);
  if (names_model) {
    const std::string_view stem = name.substr(0, name.rfind(safetensors::kSuffix));
    const Location folder = location.Parent();
    if (version.is_gone) return FalseIfDenied([&] { return IsHalfwayPublished(folder, stem); });
    if (FalseIfDenied([&] { return IsLeaseHeld(folder, stem); })) return true;
  }
  if (version.is_gone || version.held) return false;
  const bool holds_model =
      version.marks.value_or("").find(safetensors::kSuffix) != std::string::npos;
  return IsHalfwayRecorded(location) || (holds_model && IsHalfwayPublished(location, ""));
}

}  // namespace

bool IsHalfwayCommitted(const Location& folder) { return IsHalfwayRecorded(folder); }

StoredVersion AwaitSettledVersion(const Location& location) {
  StoredVersion version;
  // The version comes first, so that a change which begins after the look makes it out of date.
  WaitWhile(location, [&] { return IsVersionHalfway(version = VersionAt(location)); });
  return version;
}

bool IsStillBeingWritten(const Location& folder, const std::vector<FileInfo>& files) {
  const auto may_be_live = [&](const FileInfo& file) {
    const std::optional<std::string_view> writer = WriterOfFile(file.name);
    return writer && IsRecent(folder, file.modified_ns) && IsWriterAlive(*writer) != false;
  };
  if (std::ranges::none_of(files, may_be_live)) return false;
  const auto state = [](const FileInfo& file) {
    return std::tie(file.name, file.size, file.modified_ns);
  };
  bool is_same = true;
  const auto look = [&] {
    is_same = std::ranges::equal(folder.store->Walk(folder.path), files, {}, state, state);
    return is_same;
  };
  WaitWhile(folder, look, kWritePeriodSeconds);
  return !is_same;
}

bool HasSaveUnderWay(const Location& location) {
  return HasLiveStaging(location) || HasLiveStaging(location.Parent());
}

void AwaitSaveUnderWay(const StoredVersion& version) {
  WaitWhile(version.location,
            [&] { return HasSaveUnderWay(version.location) && IsCurrent(version); });
}

}  // namespace shardkeep
