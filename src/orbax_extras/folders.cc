#include "orbax_extras/folders.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commit/commit.h"
#include "commit/pending.h"
#include "record/file_names.h"
#include "record/record_reader.h"
#include "run/removal.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

struct LinkedFile {
  std::string from;  // In the store.
  std::string to;    // Relative to the new folder.
};

// The names are durable on return.
void LinkInto(const Location& folder, const std::vector<LinkedFile>& files) {
  Store& store = *folder.store;
  std::set<std::string> folders;  // Each comes before those inside it.
  for (const LinkedFile& file : files) {
    for (auto path = ParentPath(file.to); !path.empty(); path = ParentPath(path)) {
      folders.insert((folder / path).path);
    }
  }
  for (const std::string& each : folders) store.MakeDirectory(each);
  ParallelFor(files.size(), store.traits().parallelism, [&](size_t i, int /*worker*/) {
    const std::string to = (folder / files[i].to).path;
    if (!store.Link(files[i].from, to)) store.Copy(files[i].from, to);
  });
  for (const std::string& each : folders) store.SyncDirectory(each);
}

// Indices go by their numbers, so that a list's leaves stay in order.
bool KeyGoesBefore(const Key& a, const Key& b) {
  const auto rank = [](const Key& key) {
    return std::pair<size_t, const std::string&>(
        key.type() == KeyType::kIndex ? key.text().size() : 0, key.text());
  };
  return rank(a) < rank(b);
}

bool HoldsNoValue(const Leaf& leaf) {
  return leaf.kind == LeafKind::kNone || leaf.kind == LeafKind::kEmpty;
}

// In depth-first order. None or an empty container yields to whatever another part has there.
std::vector<Leaf> AsOneTree(std::vector<Leaf> leaves) {
  std::ranges::stable_sort(leaves, [](const Leaf& a, const Leaf& b) {
    return std::ranges::lexicographical_compare(a.path, b.path, KeyGoesBefore);
  });
  std::vector<Leaf> tree;
  for (Leaf& leaf : leaves) {
    const auto same_text = [](const Key& a, const Key& b) { return a.text() == b.text(); };
    const bool overlaps =
        !tree.empty() &&
        std::ranges::mismatch(tree.back().path, leaf.path, same_text).in1 == tree.back().path.end();
    if (overlaps && HoldsNoValue(leaf)) continue;
    if (overlaps && !HoldsNoValue(tree.back())) {
      Fail(ErrorCode::kMismatch, "more than one part has {}", Shown(tree.back().path));
    }
    if (overlaps) tree.pop_back();
    // A container that the parts have as different kinds gets that of the first.
    for (size_t depth = 0; !tree.empty() && depth < leaf.path.size(); ++depth) {
      if (depth >= tree.back().path.size()) break;
      const Key& before = tree.back().path[depth];
      Key& key = leaf.path[depth];
      if (!(key.parent() == before.parent())) key = Key(key.text(), key.type(), before.parent());
      if (key.text() != before.text()) break;
    }
    tree.push_back(std::move(leaf));
  }
  return tree;
}

// Adds a part's leaves to `whole`, and its files to `links` under names of the save `whole.id`.
void AddPart(const Location& part, Contents& whole, std::vector<LinkedFile>& links) {
  std::vector<Problem> mended_by_the_copy;
  std::optional<Record> record = ReadRecord(part, mended_by_the_copy);
  if (!record) Fail(ErrorCode::kCorrupt, "the part {} has no record", part.Shown());
  for (auto& [item, style] : record->styles) {
    const ItemStyle& first = whole.styles.try_emplace(item, style).first->second;
    if (style.custom || style.zarr2 != first.zarr2 || style.chunk_files != first.chunk_files) {
      Fail(ErrorCode::kMismatch, "{} was saved with other options than the first part",
           part.Shown());
    }
  }
  const auto first_file = static_cast<uint32_t>(whole.files.size());
  for (DataFile& file : record->files) {
    links.push_back({(part / file.path).path, file.path});
    // A chunk that is a file of its own keeps its name.
    if (!file.crc) {
      file.path = links.back().to = DataFilePath(TopName(file.path), whole.id, 0, links.size());
    }
    whole.files.push_back(std::move(file));
  }
  for (Leaf& leaf : record->leaves) {
    for (ChunkRef& chunk : leaf.array.chunks) chunk.file += first_file;
    whole.leaves.push_back(std::move(leaf));
  }
  whole.attached.insert(whole.attached.end(), record->attached.begin(), record->attached.end());
  if (whole.started_ns == 0) whole.started_ns = record->started_ns;
}

}  // namespace

std::optional<std::map<std::string, bool>> ListFolder(const Location& folder) {
  WaitForSavesAt(folder);
  const std::optional<FileInfo> info = folder.store->Stat(folder.path);
  if (!info || !info->is_directory) return std::nullopt;
  std::map<std::string, bool> names;
  for (FileInfo& entry : folder.store->List(folder.path, "")) {
    names[std::move(entry.name)] = entry.is_directory;
  }
  return names;
}

bool IsFinished(const Location& folder, bool needs_marker) {
  Store& store = *folder.store;
  const auto has = [&](std::string_view name) { return store.Stat((folder / name).path); };
  const std::optional<FileInfo> info = store.Stat(folder.path);
  if (!info || !info->is_directory) return false;
  if (has(orbax::kCommitFileName) || has(kRecordName)) return true;
  return !needs_marker && store.abilities().keeps_directories && !has(kTombstoneName) &&
         store.List(folder.path, kClaimPrefix).empty();
}

void DiscardStep(const Location& step, const std::optional<Location>& trash) {
  if (!trash) return DeleteStep(step);
  if (!step.store->Stat(step.path)) return;
  const int64_t microseconds = step.store->clock().UnixNanos() / 1000;
  const Location folder{step.store, trash->path};
  const Location to =
      folder / fmt::format("{}-{:%Y%m%d-%H%M%S}-{:06}", BaseName(step.path),
                           fmt::gmtime(microseconds / 1'000'000), microseconds % 1'000'000);
  MakeDirectories(folder);
  MoveStep(step, to);
  SyncAncestors(to);
}

void SnapshotStep(const Location& step, const Location& to) {
  const Location copy{step.store, to.path};
  std::vector<LinkedFile> links;
  for (FileInfo& file : step.store->Walk(step.path)) {
    links.push_back({(step / file.name).path, std::move(file.name)});
  }
  DeleteStep(copy);
  try {
    MakeDirectories(copy);
    LinkInto(copy, links);
  } catch (const Error& /*error*/) {
    TryCleanUp(copy, [&] { DeleteStep(copy); });
    if (IsFinished(step, /*needs_marker=*/false)) throw;
  }
  // A deletion takes away the step's name, or what commits it, before any other file.
  if (!IsFinished(step, /*needs_marker=*/false)) {
    DeleteStep(copy);
    Fail(ErrorCode::kNotFound, "{} was deleted before it could be copied", step.Shown());
  }
}

void MergeParts(const std::vector<Location>& parts, const Location& out, std::string metadata,
                const OrbaxSaveOptions& options) {
  const WriterId id;
  Contents whole{.id = id.text(), .metadata = std::move(metadata), .has_items = true};
  std::vector<LinkedFile> links;
  for (const Location& part : parts) AddPart({out.store, part.path}, whole, links);
  whole.leaves = AsOneTree(std::move(whole.leaves));
  std::ranges::sort(whole.attached, {}, &FileDigest::path);

  const std::unique_ptr<Commit> commit = Commit::Choose(
      out, id.text(), {.is_step = true, .in_place = options.in_place, .overwrite_option = ""});
  try {
    commit->Begin(/*has_followers=*/false);
    RestrictFolders(commit->directory(), whole, options.mode);
    LinkInto(commit->directory(), links);
    whole.committed_ns = out.store->clock().UnixNanos();
    commit->Publish(whole);
  } catch (...) {
    TryCleanUp(out, [&] { commit->Abandon(); });
    throw;
  }
}

}  // namespace shardkeep
