#include "orbax_extras/attachments.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "formats/orbax/index/tree_index.h"
#include "record/file_names.h"
#include "record/record.h"
#include "record/styles.h"

namespace shardkeep {
namespace {

bool IsReserved(std::string_view name) {
  return name.starts_with(kRecordName) || name == orbax::kStepMetadataName ||
         name == orbax::kCommitFileName;
}

void CheckChunkFolders(const Contents& contents) {
  std::set<std::string> folders;
  for (const Leaf& leaf : contents.leaves) {
    const std::string_view item = ItemOf(contents, leaf);
    if (leaf.kind != LeafKind::kArray || !StyleOf(contents, item).chunk_files) continue;
    const std::string name = NameOf({leaf.path.begin() + (item.empty() ? 0 : 1), leaf.path.end()});
    const std::string_view top = TopName(name);
    if (StaysInside(name) && IsUtf8(name) && !IsReserved(top) && top != orbax::kTreeMetadataName &&
        top != orbax::kShardingName && top != orbax::kStringsName &&
        folders.insert(JoinPath(item, name)).second) {
      continue;
    }
    Fail(ErrorCode::kInvalid,
         "without OCDBT each array has a folder of its own, and {} cannot name one. Rename it, or "
         "leave out use_ocdbt=False",
         Shown(leaf.path));
  }
}

void Call(const std::function<std::string()>& writer) {
  const std::string failure = writer ? writer() : "";
  if (!failure.empty()) Fail(ErrorCode::kStorage, "{}", failure);
}

// Each comes before those inside it.
std::set<std::string> FoldersOf(const Location& top, const std::vector<FileDigest>& files) {
  std::set<std::string> folders = {top.path};
  for (const FileDigest& file : files) {
    for (auto path = ParentPath(file.path); !path.empty(); path = ParentPath(path)) {
      folders.insert((top / path).path);
    }
  }
  return folders;
}

}  // namespace

bool Attachments::AreNeeded(const Contents& contents) {
  const bool needed = std::ranges::any_of(contents.styles, [](const auto& each) {
    return each.second.custom || each.second.chunk_files;
  });
  if (needed) CheckChunkFolders(contents);
  return needed;
}

Attachments::Attachments(Contents& contents, Location staging, Location directory)
    : contents_(contents), staging_(std::move(staging)), directory_(std::move(directory)) {
  if (is_separate()) MakeDirectories(staging_);
}

Location Attachments::FolderOf(const std::string& item) const {
  SK_CHECK(StyleOf(contents_, item).custom);
  Location folder = staging_ / item;
  if (!item.empty()) folder.store->MakeDirectory(folder.path);
  return folder;
}

std::string Attachments::ChunkPath(const Leaf& leaf, int64_t index) const {
  const std::string_view item = ItemOf(contents_, leaf);
  const std::string name = NameOf({leaf.path.begin() + (item.empty() ? 0 : 1), leaf.path.end()});
  const ZarrArray& zarr = leaf.array.zarr;
  const ZarrArray keys = StyleOf(contents_, item).zarr2 ? AsZarr2(zarr) : zarr;
  return JoinPath(JoinPath(item, name), ChunkKey(keys, zarr.grid().Position(index)));
}

bool Attachments::TakeBlock(const Block& block, std::span<const ChunkRef> places, Bytes bytes) {
  const ItemStyle& style =
      StyleOf(contents_, ItemOf(contents_, contents_.leaves[block.chunks[0].leaf]));
  if (!style.chunk_files) return false;
  std::vector<NamedBytes> files;
  std::vector<FileDigest> digests;
  for (size_t i = 0; i < places.size(); ++i) {
    const uint64_t length = places[i].length - (style.zarr2 ? kCrcBytes : 0);
    const Bytes chunk = bytes.subspan(places[i].offset, length);
    const std::string path = ChunkPath(contents_.leaves[block.chunks[i].leaf], places[i].index);
    files.push_back({path, std::string(AsText(chunk))});
    digests.push_back({path, length, Crc32c(chunk)});
  }
  PutFiles(staging_, files, PutMode::kUnseen);
  const std::lock_guard lock(mutex_);
  own_.insert(own_.end(), digests.begin(), digests.end());
  return true;
}

void Attachments::AdoptChunks() {
  std::vector<DataFile> files;
  std::map<uint32_t, uint32_t> numbers;
  for (Leaf& leaf : contents_.leaves) {
    if (leaf.kind != LeafKind::kArray) continue;
    const ItemStyle& style = StyleOf(contents_, ItemOf(contents_, leaf));
    for (ChunkRef& chunk : leaf.array.chunks) {
      const auto next = static_cast<uint32_t>(files.size());
      if (style.chunk_files) {
        const uint64_t length = chunk.length - (style.zarr2 ? kCrcBytes : 0);
        files.push_back({ChunkPath(leaf, chunk.index), length});
        chunk = {.index = chunk.index, .file = next, .length = length};
      } else {
        const auto [number, added] = numbers.try_emplace(chunk.file, next);
        if (added) files.push_back(contents_.files[chunk.file]);
        chunk.file = number->second;
      }
    }
    // Zarr v2 has no room for a checksum in a chunk, so that of its file stands in for it.
    if (style.chunk_files && style.zarr2) leaf.array.zarr.codecs.pop_back();
  }
  contents_.files = std::move(files);
}

void Attachments::SealCustomFiles() {
  Store& store = *staging_.store;
  std::vector<FileInfo> files;
  for (const auto& [item, style] : contents_.styles) {
    if (!style.custom) continue;
    for (FileInfo& file : store.Walk((staging_ / item).path)) {
      if (item.empty() && file.name.starts_with(kClaimPrefix)) continue;  // The commit removes it.
      // A handler that wraps another has saved a checkpoint where this one's own files go.
      if (item.empty() && IsReserved(file.name)) {
        store.Remove((staging_ / file.name).path);
        continue;
      }
      file.name = JoinPath(item, file.name);
      files.push_back(std::move(file));
    }
  }
  std::vector<FileDigest> digests(files.size());
  ParallelFor(files.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    digests[i] = DigestOf(staging_, files[i]);
    store.SyncFile((staging_ / files[i].name).path);
  });
  for (const std::string& folder : FoldersOf(staging_, digests)) store.SyncDirectory(folder);
  own_.insert(own_.end(), digests.begin(), digests.end());
  custom_files_ = std::move(digests);
}

std::string Attachments::Contribute(bool has_own_folder) {
  Call(writers_.wait);
  if (has_own_folder) {
    SealCustomFiles();
    if (is_separate()) CopyIntoDirectory();
  }
  ByteWriter out;
  out.Varint(has_own_folder ? 1 : 0);
  WriteDigests(out, own_);
  return out.Take();
}

void Attachments::Merge(const std::vector<std::string>& messages) {
  Call(writers_.finalize);
  SealCustomFiles();
  std::vector<FileDigest> elsewhere;
  for (size_t rank = 1; rank < messages.size(); ++rank) {
    ByteReader in(messages[rank]);
    std::vector<FileDigest>& files = in.Varint() == 1 ? elsewhere : own_;
    for (FileDigest& file : ReadDigests(in)) files.push_back(std::move(file));
  }
  std::vector<FileDigest>& all = contents_.attached = own_;
  all.insert(all.end(), elsewhere.begin(), elsewhere.end());
  std::ranges::stable_sort(all, {}, &FileDigest::path);
  for (size_t i = 1; i < all.size(); ++i) {
    if (all[i].path != all[i - 1].path || all[i].crc == all[i - 1].crc) continue;
    Fail(ErrorCode::kMismatch,
         "two processes wrote different bytes to {}, and the union of their folders can hold only "
         "one. Let the handler put the process's index into the name",
         Printable(all[i].path));
  }
  const auto same_path = [](const FileDigest& a, const FileDigest& b) { return a.path == b.path; };
  all.erase(std::unique(all.begin(), all.end(), same_path), all.end());
}

void Attachments::PutInPlace(const std::string& id, bool overwrite) {
  if (!is_separate()) return;
  lease_ = TakeLeaseOnFixedNames(directory_, id);
  if (!overwrite && directory_.store->Stat((directory_ / kRecordName).path)) {
    Fail(ErrorCode::kExists, "another writer committed a checkpoint to {} first",
         directory_.Shown());
  }
  CopyIntoDirectory();
}

void Attachments::CopyIntoDirectory() {
  Store& store = *directory_.store;
  const std::set<std::string> folders = FoldersOf(directory_, own_);
  for (const std::string& folder : folders) store.MakeDirectory(folder);
  for (const FileDigest& file : own_) placed_.push_back(file.path);
  ParallelFor(own_.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    const std::string path = (directory_ / own_[i].path).path;
    if (!store.abilities().publishes_whole_files) store.Remove(path);
    store.Copy((staging_ / own_[i].path).path, path);
  });
  for (const std::string& folder : folders) store.SyncDirectory(folder);
}

void Attachments::CleanUp(bool committed) {
  if (!is_separate()) return;
  const std::unique_ptr<Lease> lease = std::move(lease_);
  Store& store = *staging_.store;
  // Files of these names may be another save's, if that has committed or taken the lease.
  if (!committed && (!lease || lease->IsHeld()) && !store.Stat((directory_ / kRecordName).path)) {
    RemoveFiles(directory_, placed_);
  }
  store.RemoveAll(staging_.path);
  // With private folders, each process has one of its own inside the staging folder.
  const Location above = staging_.Parent();
  if (store.abilities().keeps_directories && !IsTemporaryName(BaseName(staging_.path))) {
    store.Remove(above.path);
  }
}

}  // namespace shardkeep
