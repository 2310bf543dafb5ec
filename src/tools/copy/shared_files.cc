#include "tools/copy/shared_files.h"

#include <charconv>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "record/own_files.h"
#include "save/incremental/base_step.h"

namespace shardkeep {
namespace {

// The process and the item that a hash file belongs to.
struct HashFileOwner {
  OwnFiles files;
  std::string item;
};

std::optional<HashFileOwner> OwnerOfHashFile(const Location& step, const std::string& path) {
  const std::optional<std::string_view> id = WriterOfFile(path);
  if (!id) return std::nullopt;
  HashFileOwner owner{{step, std::string(*id)}, std::string(ParentPath(ParentPath(path)))};
  const std::string_view rank = BaseName(path).substr(id->size() + 1);
  std::from_chars(rank.begin(), rank.end(), owner.files.rank);
  return owner.files.Hashes(owner.item) == path ? std::optional(owner) : std::nullopt;
}

void AddSharedFiles(const HashFileOwner& earlier, const HashFileOwner& later,
                    std::map<std::string, std::string>& shared) {
  const HashFile old_hashes = ReadHashes(earlier.files, earlier.item);
  const HashFile hashes = ReadHashes(later.files, later.item);
  std::unordered_map<uint64_t, const HashFile::Chunk*> by_place;
  for (const HashFile::Chunk& chunk : old_hashes.chunks) by_place[chunk.place] = &chunk;

  // For each file, the old ones in which its chunks lie unchanged. -1 stands for a changed chunk.
  std::vector<std::set<int64_t>> origins(hashes.files.size());
  for (const HashFile::Chunk& chunk : hashes.chunks) {
    const HashFile::Chunk* old = by_place[chunk.place];
    const bool is_same =
        old != nullptr && old->hash == chunk.hash && old->stored.offset == chunk.stored.offset &&
        old->stored.length == chunk.stored.length && old->stored.padding == chunk.stored.padding;
    origins[chunk.stored.file].insert(is_same ? int64_t{old->stored.file} : -1);
  }
  for (size_t i = 0; i < origins.size(); ++i) {
    if (origins[i].size() != 1 || origins[i].contains(-1)) continue;
    const HashFile::File& old = old_hashes.files[*origins[i].begin()];
    if (old.size != hashes.files[i].size) continue;
    shared[later.files.Data(later.item, hashes.files[i].number)] =
        earlier.files.Data(earlier.item, old.number);
  }
}

}  // namespace

std::map<std::string, std::string> FilesSharedWith(const Location& base, const Location& step,
                                                   std::span<const FileInfo> files) {
  std::map<std::pair<std::string, int>, HashFileOwner> owners;
  for (const FileInfo& file : files) {
    if (auto owner = OwnerOfHashFile(step, file.name))
      owners[{owner->item, owner->files.rank}] = *owner;
  }
  std::map<std::string, std::string> shared;
  if (owners.empty()) return shared;
  for (const FileInfo& file : base.store->Walk(base.path)) {
    const std::optional<HashFileOwner> earlier = OwnerOfHashFile(base, file.name);
    if (!earlier) continue;
    const auto later = owners.find({earlier->item, earlier->files.rank});
    if (later != owners.end()) AddSharedFiles(*earlier, later->second, shared);
  }
  return shared;
}

}  // namespace shardkeep
