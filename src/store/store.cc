#include "store/store.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "store/location.h"

namespace shardkeep {
namespace {

constexpr int kMaxWalkDepth = 128;

void WalkInto(Store& store, const std::string& root, const std::string& below, int depth,
              std::vector<FileInfo>& files) {
  CheckInterrupt();
  if (depth > kMaxWalkDepth) {
    Fail(ErrorCode::kCorrupt, "{} has folders nested more than {} deep", Printable(store.Url(root)),
         kMaxWalkDepth);
  }
  for (FileInfo& entry : store.List(JoinPath(root, below), "")) {
    entry.name = JoinPath(below, entry.name);
    if (entry.is_directory) {
      WalkInto(store, root, entry.name, depth + 1, files);
    } else {
      files.push_back(std::move(entry));
    }
  }
}

}  // namespace

void CheckFileSize(const std::string& url, uint64_t size, uint64_t max_bytes) {
  if (size <= max_bytes) return;
  Fail(ErrorCode::kCorrupt, "{} has {} bytes, above the limit of {} for such a file",
       Printable(url), size, max_bytes);
}

void FileWriter::WriteAt(uint64_t /*offset*/, Bytes /*block*/) {
  Fail(ErrorCode::kStorage, "this storage takes the parts of a file only in order");
}

std::vector<FileInfo> Store::Walk(const std::string& directory) {
  std::vector<FileInfo> files;
  WalkInto(*this, directory, "", 0, files);
  std::ranges::sort(files, {}, &FileInfo::name);
  return files;
}

void Store::RemoveEmptyDirectories(const std::string& path) {
  const std::optional<FileInfo> info = Stat(path);
  if (!info || !info->is_directory) return;
  // First, so that a symbolic link is gone before the listing could follow it.
  Remove(path);
  const std::vector<FileInfo> entries = List(path, "");
  for (const FileInfo& entry : entries) {
    if (entry.is_directory) RemoveEmptyDirectories(JoinPath(path, entry.name));
  }
  if (!entries.empty()) Remove(path);
}

void Store::Copy(const std::string& from, const std::string& to) {
  const std::unique_ptr<FileReader> reader = OpenReader(from);
  const std::optional<FileInfo> info = Stat(from);
  if (!info) Fail(ErrorCode::kNotFound, "there is no file {}", Printable(Url(from)));
  const std::unique_ptr<FileWriter> writer = OpenWriter(to, info->size);
  Buffer space;
  for (uint64_t done = 0; done < info->size; CheckInterrupt()) {
    const MutableBytes block = space.Reserve(std::min(info->size - done, traits().block_bytes));
    reader->ReadInto(done, block);
    writer->Append(block);
    done += block.size();
  }
  writer->Finish();
}

std::string Store::Get(const std::string& path, uint64_t max_bytes) {
  const std::optional<FileInfo> info = Stat(path);
  if (!info || info->is_directory) {
    Fail(ErrorCode::kNotFound, "there is no file {}", Printable(Url(path)));
  }
  CheckFileSize(Url(path), info->size, max_bytes);
  std::string contents(info->size, '\0');
  OpenReader(path)->ReadInto(0, AsMutableBytes(contents));
  return contents;
}

}  // namespace shardkeep
