#include "record/record_reader.h"

#include <algorithm>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "record/bad_file.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

std::optional<uint64_t> SizeIn(const std::vector<FileInfo>& listing, const std::string& path) {
  const auto found = std::ranges::lower_bound(listing, path, {}, &FileInfo::name);
  if (found == listing.end() || found->name != path) return std::nullopt;
  return found->size;
}

std::string WithCause(const std::string& fault, const Location& file,
                      std::optional<uint64_t> size) {
  const std::string cause = ExplainBadFile(file, size);
  return cause.empty() ? fault : fault + ". " + cause;
}

// Finding the cause costs requests, and a record may list a million files.
constexpr size_t kMaxExplainedFiles = 32;
// Each leaf that a file loses keeps the message. No path of ours is longer, with a name of 200.
constexpr size_t kMaxPathShown = 300;

}  // namespace

uint64_t StoredBytesOf(const std::vector<FileInfo>& files) {
  uint64_t bytes = 0;
  for (const FileInfo& file : files) {
    const uint64_t size = std::min(file.size, Budget::kMaxBytes);
    bytes += IsDataFileName(BaseName(file.name)) ? size / Budget::kExpansion : size;
    bytes += file.name.size();
  }
  return bytes;
}

std::optional<Record> ReadRecord(const Location& directory, std::vector<Problem>& problems) {
  // The first writers did not pad their records, so the other files may have to pay for one.
  const Budget budget([&] { return StoredBytesOf(directory.store->Walk(directory.path)); });
  std::vector<std::string> faults;
  bool exists = false;
  for (const std::string_view name : {kRecordName, kRecordCopyName}) {
    const Location file = directory / name;
    std::string bytes;
    try {
      bytes = file.store->Get(file.path, kMaxRecordBytes);
      Record record = DecodeRecord(bytes);
      if (!faults.empty()) {
        problems.push_back({exists ? "damaged_file" : "missing_file",
                            fmt::format("{}; {} was read instead", faults[0], kRecordCopyName)});
      }
      return record;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound) {
        faults.push_back(fmt::format("{} is missing", name));
      } else if (error.code() == ErrorCode::kCorrupt) {
        exists = true;
        faults.push_back(
            WithCause(fmt::format("{} is damaged: {}", name, error.what()), file, bytes.size()));
      } else {
        throw Explained(error, fmt::format("cannot open {}: ", directory.Shown()));
      }
    }
  }
  if (!exists) return std::nullopt;
  Fail(ErrorCode::kCorrupt, "{}, and {}", faults[0], faults[1]);
}

std::optional<Record> RecordIfReadable(const Location& directory) {
  try {
    std::vector<Problem> ignored;
    return ReadRecord(directory, ignored);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStorage || error.code() == ErrorCode::kCancelled) throw;
    return std::nullopt;
  }
}

std::optional<std::string> ReadIndexFile(const Location& file) {
  try {
    return file.store->Get(file.path, kMaxRecordBytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return std::nullopt;
  }
}

bool IsRecordOfItem(const Record& record) {
  return std::ranges::count(record.index_files, orbax::kStepMetadataName, &FileDigest::path) == 0;
}

void CompareWithFiles(const Location& directory, Record& record, std::vector<Problem>& problems) {
  const std::vector<FileInfo> listing = directory.store->Walk(directory.path);
  const auto size_problem = [&](const auto& file, std::optional<uint64_t> size) {
    const std::string path = Clipped(file.path, kMaxPathShown);
    const std::string text =
        size ? fmt::format("{} has {} bytes, but {} were written", path, *size, file.size)
             : fmt::format("{} is missing", path);
    const bool explains = problems.size() < kMaxExplainedFiles && file.path.size() <= kMaxPathShown;
    return explains ? WithCause(text, directory / file.path, size) : text;
  };

  for (const FileDigest& file : record.index_files) {
    if (const auto size = SizeIn(listing, file.path); size != file.size) {
      problems.push_back({size ? "damaged_file" : "missing_file", size_problem(file, size)});
    }
  }

  for (const FileDigest& file : CustomFiles(record)) {
    if (const auto size = SizeIn(listing, file.path); size != file.size) {
      problems.push_back({"damaged_custom_file", size_problem(file, size), true});
    }
  }

  std::vector<std::string> faults(record.files.size());
  for (size_t i = 0; i < record.files.size(); ++i) {
    DataFile& file = record.files[i];
    const std::optional<uint64_t> size = SizeIn(listing, file.path);
    if (size >= file.size) continue;
    faults[i] = "the data file " + size_problem(file, size);
    problems.push_back({size ? "truncated_file" : "missing_file", faults[i], true});
    file.size = size.value_or(0);
  }
  for (Leaf& leaf : record.leaves) {
    for (const ChunkRef& chunk : leaf.array.chunks) {
      if (chunk.offset + chunk.length + chunk.padding <= record.files[chunk.file].size) continue;
      leaf.lost = faults[chunk.file];
      break;
    }
  }
}

Checkpoint OpenRecorded(const Location& directory, Record record, std::vector<Problem> problems) {
  Checkpoint checkpoint;
  static_cast<Contents&>(checkpoint) = std::move(static_cast<Contents&>(record));
  checkpoint.directory = directory;
  checkpoint.location = directory;
  checkpoint.format = fmt::format("shardkeep {}", record.version);
  checkpoint.problems = std::move(problems);
  for (const auto& [item, style] : checkpoint.styles) {
    if (style.custom) checkpoint.custom_items.push_back(item);
  }
  return checkpoint;
}

}  // namespace shardkeep
