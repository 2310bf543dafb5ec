#include "save/incremental/increment.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "array/gather.h"
#include "base/error.h"

namespace shardkeep {
namespace {

// How many data files a process aims to write. More files separate frozen leaves from changing ones
// more exactly, but each costs a sync, a request or a line of the record. So the job aims at 2048
// in all, within bounds for each process.
uint64_t FileBudget(int processes) { return std::clamp(2048 / processes, 4, 32); }

// A floor, so that a small tree is not cut into tiny files just to use up the budget.
constexpr uint64_t kMinUsualFileBytes = 256 * kKiB;
// Less than this part of the usual size is not worth a file of its own.
constexpr uint64_t kCrumbsPerFile = 8;
// Each thread that checks a file of the base holds a read buffer, so this bounds their memory.
constexpr int kCheckingThreads = 4;

// A large leaf takes several files, which a bucket copies side by side.
MemoryPlan WithSmallerFiles(MemoryPlan memory, uint64_t usual_file_bytes) {
  memory.file_bytes = std::min(memory.file_bytes, std::max(4 * usual_file_bytes, 64 * kMiB));
  return memory;
}

// Of the leaf's path, and of all that decides how the elements of a chunk are stored.
Hash128 HashOfEncoding(const Leaf& leaf) {
  const ZarrArray& zarr = leaf.array.zarr;
  ByteWriter out;
  out.Varint(leaf.path.size());
  for (const Key& key : leaf.path) {
    out.String(key.text());
    out.Varint(static_cast<uint64_t>(key.type()));
  }
  out.String(NameOf(zarr.dtype));
  out.Varint(zarr.chunk_shape.size());
  for (const int64_t extent : zarr.chunk_shape) out.Varint(extent);
  for (const Codec& codec : zarr.codecs) {
    out.Varint(static_cast<uint64_t>(codec.kind));
    out.SignedVarint(codec.level);
    out.String(codec.compressor);
    out.Varint(static_cast<uint64_t>(codec.shuffle));
    out.Varint(codec.block_bytes);
  }
  return HashOf(AsBytes(out.view()));
}

Hash128 HashOfBoth(const Hash128& first, const Hash128& second) {
  const std::array words = {first.low, first.high, second.low, second.high};
  return HashOf(std::as_bytes(std::span(words)));
}

uint64_t BytesOf(const ChunkRef& chunk) { return chunk.length + chunk.padding; }

FileInfo StatOfSize(const Location& file, uint64_t size) {
  std::optional<FileInfo> info = file.store->Stat(file.path);
  if (!info) Fail(ErrorCode::kStorage, "{} is missing", file.Shown());
  if (info->size != size) {
    Fail(ErrorCode::kStorage, "{} has {} bytes, but {} were written", file.Shown(), info->size,
         size);
  }
  return std::move(*info);
}

// In a bucket, and after the capture: the data is no longer at hand.
void CopyObject(const Location& from, const std::string& to) {
  try {
    if (!from.store->Link(from.path, to)) from.store->Copy(from.path, to);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    Fail(ErrorCode::kStorage,
         "{}, which this step shares, was removed during the save. The next save writes it anew",
         from.Shown());
  }
}

}  // namespace

Increment::Increment(const std::vector<Leaf>& leaves, const WritePlan& full,
                     const MemoryPlan& memory, int processes, OwnFiles own, const BaseStep& base)
    : leaves_(leaves),
      full_(full),
      own_(std::move(own)),
      trusted_(base.trusted),
      file_budget_(FileBudget(processes)),
      usual_file_bytes_(std::max(full.bytes / file_budget_, kMinUsualFileBytes)),
      memory_(WithSmallerFiles(memory, usual_file_bytes_)),
      leaf_bytes_(leaves.size()),
      plan_{.complete = false},
      changed_(plan_, memory_, own_.store().traits()),
      unchanged_(plan_, memory_, own_.store().traits()),
      copiers_(own_.store().traits().parallelism) {
  ListChunks();
  if (!base.location || base.id.empty()) return;
  MatchBase({*base.location, base.id, own_.rank});
  DropCrumbs();
}

void Increment::ListChunks() {
  Hash128 layout;
  for (const Block& block : full_.blocks) {
    block_starts_.push_back(chunks_.size());
    for (const PlannedChunk& planned : block.chunks) {
      const Leaf& leaf = leaves_[planned.leaf];
      if (chunks_.empty() || chunks_.back().planned->leaf != planned.leaf) {
        layout = HashOfEncoding(leaf);
      }
      const Hash128 place = HashOfBoth(layout, {static_cast<uint64_t>(planned.index)});
      chunks_.push_back({&planned, &full_.files[block.file].item, place.low, place});
      leaf_bytes_[planned.leaf] += leaf.array.zarr.chunk_bytes();
    }
  }
  block_starts_.push_back(chunks_.size());
}

void Increment::MatchBase(const OwnFiles& base) {
  const std::string* item = nullptr;
  std::unordered_map<uint64_t, HashFile::Chunk> by_place;
  for (Chunk& chunk : chunks_) {
    if (item == nullptr || *item != *chunk.item) {
      item = chunk.item;
      HashFile hashes = ReadHashes(base, *item);
      by_place.clear();
      for (HashFile::Chunk& old : hashes.chunks) {
        old.stored.file += old_files_.size();
        by_place.emplace(old.place, old);
      }
      for (const HashFile::File& file : hashes.files) {
        old_files_.push_back({*item, base.directory / base.Data(*item, file.number), file});
      }
    }
    const auto found = by_place.find(chunk.place);
    if (found == by_place.end()) continue;
    const ChunkRef& stored = chunk.old.emplace(found->second).stored;
    old_files_[stored.file].chunks.push_back(stored);
    old_files_[stored.file].live_bytes += BytesOf(stored);
  }
}

// A step that changes other chunks than the last leaves one more small file to all later ones.
// When there are too many of these, they are written again as one.
void Increment::DropCrumbs() {
  const uint64_t crumb_bytes = std::min(usual_file_bytes_, memory_.file_bytes) / kCrumbsPerFile;
  std::map<std::string_view, std::vector<OldFile*>> crumbs;
  for (OldFile& file : old_files_) {
    if (file.live_bytes < crumb_bytes) crumbs[file.item].push_back(&file);
  }
  for (const auto& [item, files] : crumbs) {
    if (files.size() <= 2 * file_budget_) continue;
    for (OldFile* file : files) file->decided = true;
  }
}

void Increment::Extend(size_t end_block, const Sources& sources) {
  Hash(end_block, sources);
  const size_t first = block_starts_[std::exchange(next_block_, end_block)];
  const auto chunks = std::span(chunks_).subspan(first, block_starts_[end_block] - first);
  LinkFilesOf(chunks);
  for (const Chunk& chunk : chunks) Pack(chunk);
  plan_.complete = end_block == full_.blocks.size();
  for (BlockPacker* packer : {&changed_, &unchanged_}) {
    plan_.complete ? packer->CloseFile() : packer->CloseBlock();
  }
}

void Increment::Hash(size_t end_block, const Sources& sources) {
  // Each thread may have to gather a chunk.
  const auto threads = static_cast<int>(
      std::clamp<uint64_t>(memory_.staging_bytes / 8 / memory_.chunk_bytes, 1, ComputeThreads()));
  std::vector<Buffer> scratch(threads);
  ParallelFor(end_block - next_block_, threads, [&](size_t i, int worker) {
    const size_t block = next_block_ + i;
    for (size_t at = block_starts_[block]; at < block_starts_[block + 1]; ++at) {
      Chunk& chunk = chunks_[at];
      const size_t leaf = chunk.planned->leaf;
      const Bytes elements = ViewChunk(leaves_[leaf].array.zarr, chunk.planned->index,
                                       sources.at(leaf), scratch[worker]);
      chunk.hash = HashOfBoth(chunk.hash, HashOf(elements));
    }
  });
}

// A file is decided on at its first unchanged chunk. Those of later windows count as unchanged, and
// if that proves wrong, the next save drops the file.
void Increment::LinkFilesOf(std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    if (!chunk.old || chunk.unchanged()) continue;
    old_files_[chunk.old->stored.file].live_bytes -= BytesOf(chunk.old->stored);
  }
  std::vector<OldFile*> wanted;
  for (const Chunk& chunk : chunks) {
    if (!chunk.unchanged()) continue;
    OldFile& file = old_files_[chunk.old->stored.file];
    if (std::exchange(file.decided, true)) continue;
    if (2 * file.live_bytes >= file.written.size) wanted.push_back(&file);
  }
  // A bucket makes each wait long, and a save to it has memory for as many reads as writes.
  const StoreTraits traits = own_.store().traits();
  const int threads = traits.abilities.answers_quickly
                          ? kCheckingThreads
                          : std::min(traits.parallelism, memory_.most_writers);
  std::vector<uint8_t> sound(wanted.size());
  ParallelFor(wanted.size(), threads, [&](size_t i, int /*worker*/) {
    sound[i] = TryToShare(wanted[i]->location, [&] { Check(*wanted[i]); });
  });
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (sound[i] != 0) Link(*wanted[i]);
  }
}

void Increment::Check(OldFile& file) const {
  std::string stamp = StampOf(StatOfSize(file.location, file.written.size));
  if (!trusted_ || stamp != file.written.stamp) {
    CheckChunks(file.location, std::move(file.chunks), memory_.block_bytes / 2);
  }
  file.written.stamp = std::move(stamp);
}

void Increment::Link(OldFile& file) {
  Store& store = own_.store();
  const std::string to = own_.At(own_.Data(file.item, plan_.files.size()));
  if (store.abilities().hard_links) {
    bool linked = false;
    TryToShare(file.location, [&] { linked = store.Link(file.location.path, to); });
    // A network file system may report a link that it made as failed.
    if (!linked) return store.Remove(to);
  } else {
    copiers_.Submit([from = file.location, to] { CopyObject(from, to); });
  }
  file.number = plan_.files.size();
  plan_.files.push_back({file.item});
}

void Increment::Pack(const Chunk& chunk) {
  const size_t leaf = chunk.planned->leaf;
  const uint64_t raw_bytes = leaves_[leaf].array.zarr.chunk_bytes();
  if (chunk.unchanged()) {
    if (old_files_[chunk.old->stored.file].number) return;
    return unchanged_.Add(*chunk.item, *chunk.planned, raw_bytes);
  }
  // Leaves tend to change as wholes, so files end where leaves do.
  if (std::exchange(last_changed_leaf_, leaf) != leaf &&
      changed_.open_bytes() >= usual_file_bytes_ / kCrumbsPerFile &&
      changed_.open_bytes() + leaf_bytes_[leaf] > usual_file_bytes_) {
    changed_.CloseFile();
  }
  changed_.Add(*chunk.item, *chunk.planned, raw_bytes);
}

uint64_t Increment::Finish(Contents& contents) {
  copiers_.Wait();
  const StoreTraits traits = own_.store().traits();
  std::vector<std::string> stamps(contents.files.size());
  for (const OldFile& file : old_files_) {
    if (!file.number) continue;
    contents.files[*file.number].size = file.written.size;
    // That of the check, so that a change since then shows at the next save.
    if (traits.abilities.hard_links) stamps[*file.number] = file.written.stamp;
  }
  ParallelFor(stamps.size(), traits.parallelism, [&](size_t i, int /*worker*/) {
    const DataFile& file = contents.files[i];
    if (stamps[i].empty()) stamps[i] = StampOf(StatOfSize(own_.directory / file.path, file.size));
  });

  uint64_t shared_bytes = 0;
  for (const Chunk& chunk : chunks_) {
    if (!chunk.unchanged()) continue;
    ChunkRef stored = chunk.old->stored;
    const std::optional<size_t> number = old_files_[stored.file].number;
    if (!number) continue;
    stored.index = chunk.planned->index;
    stored.file = *number;
    contents.leaves[chunk.planned->leaf].array.chunks.push_back(stored);
    shared_bytes += BytesOf(stored);
  }
  for (Leaf& leaf : contents.leaves) std::ranges::sort(leaf.array.chunks, {}, &ChunkRef::index);
  WriteHashes(contents, stamps);
  return shared_bytes;
}

void Increment::WriteHashes(const Contents& contents,
                            const std::vector<std::string>& stamps) const {
  std::map<std::string_view, HashFile> items;
  std::vector<uint32_t> positions;  // Of each file among those of its item.
  for (size_t i = 0; i < plan_.files.size(); ++i) {
    std::vector<HashFile::File>& files = items[plan_.files[i].item].files;
    positions.push_back(files.size());
    files.push_back({i, contents.files[i].size, stamps[i]});
  }
  for (const Chunk& chunk : chunks_) {
    ChunkRef stored = *std::ranges::lower_bound(contents.leaves[chunk.planned->leaf].array.chunks,
                                                chunk.planned->index, {}, &ChunkRef::index);
    stored.file = positions[stored.file];
    items[*chunk.item].chunks.push_back({chunk.place, chunk.hash, stored});
  }
  for (const auto& [item, hashes] : items) {
    own_.store().Put(own_.At(own_.Hashes(item)), EncodeHashFile(hashes), PutMode::kUnseen);
  }
}

}  // namespace shardkeep
