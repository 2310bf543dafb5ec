#include "tools/verify/index_check.h"

#include <algorithm>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "record/file_names.h"
#include "record/problems.h"
#include "record/record_reader.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

void CheckRecordCopy(const Location& directory, std::vector<Problem>& problems) {
  const std::optional<std::string> copy = ReadIndexFile(directory / kRecordCopyName);
  if (copy == ReadIndexFile(directory / kRecordName)) return;
  problems.push_back(
      Adding(FileProblem(directory, std::string(kRecordCopyName),
                         copy ? fmt::format("differs from {}", kRecordName) : "is missing"),
             "It is only the spare copy of the index"));
}

bool HasChanged(const Location& directory, const FileDigest& written) {
  const Location file = directory / written.path;
  const std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info || info->is_directory || info->size != written.size) return false;
  return Crc32c(ReadIndexFile(file).value_or("")) != written.crc;
}

}  // namespace

void CheckCustomFiles(Checkpoint& checkpoint) {
  for (const FileDigest& file : CustomFiles(checkpoint)) {
    const Location location = checkpoint.directory / file.path;
    const std::optional<FileInfo> info = location.store->Stat(location.path);
    // A file of the wrong size was reported when the checkpoint was opened.
    if (!info || info->size != file.size || IsIntact(checkpoint.directory, file)) continue;
    checkpoint.problems.push_back(
        {"damaged_custom_file",
         fmt::format("{} does not match its checksum: it was edited, or damaged on a disk or "
                     "during a copy",
                     Printable(file.path)),
         true});
  }
}

void CheckIndexFiles(const Location& directory, std::vector<Problem>& problems) {
  std::vector<Problem> already_reported;
  const std::optional<Record> record = ReadRecord(directory, already_reported);
  if (!record) return;
  if (already_reported.empty() && !IsRecordOfItem(*record)) CheckRecordCopy(directory, problems);

  const std::vector<FileDigest>& files = record->index_files;
  std::vector<uint8_t> changed(files.size());
  ParallelFor(files.size(), directory.store->traits().parallelism,
              [&](size_t i, int /*worker*/) { changed[i] = HasChanged(directory, files[i]); });
  for (size_t i = 0; i < files.size(); ++i) {
    if (changed[i] == 0) continue;
    problems.push_back(
        {"damaged_file", fmt::format("{} does not match its checksum: it was edited, or damaged on "
                                     "a disk or during a copy. It can be made again from {}",
                                     Printable(files[i].path), kRecordName)});
  }
}

}  // namespace shardkeep
