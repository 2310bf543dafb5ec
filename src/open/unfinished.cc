#include "open/unfinished.h"

#include <algorithm>

#include "base/error.h"
#include "record/file_names.h"
#include "record/record.h"

namespace shardkeep {

bool HoldsUnfinishedSave(const Location& folder) {
  Store& store = *folder.store;
  const auto has = [&](std::string_view name) {
    return store.Stat((folder / name).path).has_value();
  };
  const auto is_of_new = [&](const FileInfo& claim) {
    return !claim.is_directory && claim.size == kClaimOfNew.size();
  };
  if (std::ranges::none_of(store.List(folder.path, kClaimPrefix), is_of_new)) return false;
  try {
    DecodeRecord(store.Get((folder / kRecordName).path, kMaxRecordBytes));
    return false;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kCorrupt) throw;
  }
  return !has(kRecordCopyName) && !has(orbax::kCommitFileName) && !has(orbax::kStepMetadataName);
}

}  // namespace shardkeep
