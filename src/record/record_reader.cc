#include "record/record_reader.h"

#include <algorithm>
#include <utility>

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

std::string SizeProblemText(const Location& directory, const std::string& path, uint64_t written,
                            std::optional<uint64_t> size) {
  return WithCause(
      size ? fmt::format("{} has {} bytes, but {} were written", Printable(path), *size, written)
           : fmt::format("{} is missing", Printable(path)),
      directory / path, size);
}

}  // namespace

std::optional<Record> ReadRecord(const Location& directory, std::vector<Problem>& problems) {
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

  for (const FileDigest& file : record.index_files) {
    if (const auto size = SizeIn(listing, file.path); size != file.size) {
      problems.push_back({size ? "damaged_file" : "missing_file",
                          SizeProblemText(directory, file.path, file.size, size)});
    }
  }

  for (const FileDigest& file : CustomFiles(record)) {
    if (const auto size = SizeIn(listing, file.path); size != file.size) {
      problems.push_back(
          {"damaged_custom_file", SizeProblemText(directory, file.path, file.size, size), true});
    }
  }

  std::vector<std::string> faults(record.files.size());
  for (size_t i = 0; i < record.files.size(); ++i) {
    DataFile& file = record.files[i];
    const std::optional<uint64_t> size = SizeIn(listing, file.path);
    if (size >= file.size) continue;
    faults[i] = "the data file " + SizeProblemText(directory, file.path, file.size, size);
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
