#include "formats/orbax/tree_files.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "record/bad_file.h"
#include "record/file_names.h"
#include "record/record.h"
#include "record/record_reader.h"

namespace shardkeep::orbax {
namespace {

// Looking into a file costs requests, and a checkpoint may have a million files.
constexpr size_t kMaxLooks = 32;

bool MarksACheckpoint(std::string_view name) {
  return name == kTreeMetadataName || name == kStepMetadataName || name == kRecordName;
}

}  // namespace

TreeFiles::TreeFiles(Location directory)
    : directory_(std::move(directory)), own_(directory_.store->Walk(directory_.path)) {
  std::set<std::string, std::less<>> foreign = {std::string(kOriginalsFolder), ".git", "__MACOSX",
                                                ".ipynb_checkpoints"};
  for (const FileInfo& file : own_) {
    if (MarksACheckpoint(BaseName(file.name))) foreign.emplace(ParentPath(file.name));
  }
  std::erase_if(own_, [&](const FileInfo& file) {
    for (auto folder = ParentPath(file.name); !folder.empty(); folder = ParentPath(folder)) {
      if (foreign.contains(folder)) return true;
    }
    return false;
  });
  Budget::Earn(StoredBytesOf(own_));
}

std::optional<uint64_t> TreeFiles::SizeOf(std::string_view path) const {
  const auto found = std::ranges::lower_bound(own_, path, std::less(), &FileInfo::name);
  if (found == own_.end() || found->name != path) return std::nullopt;
  return found->size;
}

bool TreeFiles::IsPointer(const std::string& path, uint64_t size) {
  if (!HasLfsPointerSize(size) || false_alarms_ >= kMaxLooks) return false;
  if (IsLfsPointer(directory_ / path, size)) return true;
  ++false_alarms_;
  return false;
}

Problem TreeFiles::Diagnose(const std::string& path, std::optional<uint64_t> size) {
  if (!StaysInside(path)) {
    return {"unsafe_path", fmt::format("the index points to {}, which is outside the checkpoint "
                                       "and was not read",
                                       Printable(path))};
  }
  const std::string_view folder = std::string_view(path).substr(0, path.find('/'));
  const auto next = std::ranges::lower_bound(own_, JoinPath(folder, " "), {}, &FileInfo::name);
  if (folder.starts_with(kProcessStorePrefix) &&
      (next == own_.end() || !next->name.starts_with(fmt::format("{}/", folder)))) {
    return {"missing_file",
            fmt::format("the folder {} is missing, with the data that its process wrote. A copy "
                        "may have left it out, or it may be on another host's disk",
                        Printable(folder))};
  }
  Problem problem{"missing_file", fmt::format("the data file {} is missing", Printable(path))};
  if (size) {
    problem = {"truncated_file", fmt::format("the data file {} is cut short: it has only {} bytes",
                                             Printable(path), *size)};
  }
  return Adding(std::move(problem), Explain(path));
}

std::string TreeFiles::Explain(const std::string& path) {
  if (!StaysInside(path) || ++explained_ > kMaxLooks) return "";
  return ExplainBadFile(directory_ / path, SizeOf(path));
}

Problem TreeFiles::CheckRange(const std::string& path, uint64_t offset, uint64_t length) {
  const std::optional<uint64_t> size = SizeOf(path);
  if (size && length > 0 && length <= *size && offset <= *size - length &&
      !IsPointer(path, *size)) {
    return {};
  }
  const auto [place, is_new] = problems_.try_emplace(path);
  if (is_new) place->second = Diagnose(path, size);
  Budget::Spend(place->second.message.size());
  return place->second;
}

}  // namespace shardkeep::orbax
