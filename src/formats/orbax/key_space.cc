#include "formats/orbax/key_space.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "record/file_names.h"

namespace shardkeep::orbax {
namespace {

// Zarr metadata is read into memory. This bounds it for one array.
constexpr uint64_t kMaxZarrMetadataBytes = kMiB;
// Finding out why an index file is bad costs requests, so only the first few are explained.
constexpr size_t kMaxExplainedGaps = 16;

bool IsIndices(std::string_view text) {
  return !text.empty() && text[0] != '.' && !IsDataFileName(text) &&
         text.find_first_not_of("0123456789.") == std::string_view::npos;
}

// A store shows by its manifest, or by its data files if that is gone.
std::set<std::string> StoreFolders(const TreeFiles& files) {
  std::set<std::string> folders;
  for (const FileInfo& file : files.own()) {
    const std::string_view parent = ParentPath(file.name);
    if (ocdbt::IsManifestName(BaseName(file.name))) folders.emplace(parent);
    if (BaseName(parent) == kDataFolder && IsDataFileName(BaseName(file.name))) {
      folders.emplace(ParentPath(parent));
    }
  }
  return folders;
}

// The first process that took part in the save and has no store, by the numbers of those that have
// one and by the file that each wrote.
std::optional<std::string> AbsentProcessStore(const TreeFiles& files,
                                              const std::vector<std::string>& stores) {
  const auto numbered = std::ranges::count_if(stores, [](const std::string& store) {
    return IsIndices(std::string_view(store).substr(kProcessStorePrefix.size()));
  });
  for (int64_t process = 0;; ++process) {
    const std::string store = fmt::format("{}{}", kProcessStorePrefix, process);
    if (std::ranges::binary_search(stores, store)) continue;
    const bool took_part =
        process == 0 || process < numbered ||
        files.SizeOf(fmt::format("{}/process_{}", kArrayMetadataFolder, process));
    return took_part ? std::optional(store) : std::nullopt;
  }
}

}  // namespace

bool IsMetadataKey(std::string_view key) {
  const std::string_view name = BaseName(key);
  return name == MetadataKey(2) || name == MetadataKey(3);
}

std::optional<std::string_view> ChunkOwner(std::string_view key) {
  std::string_view rest = key;
  while (IsIndices(BaseName(rest))) rest = ParentPath(rest);
  if (BaseName(rest) == "c") return ParentPath(rest);
  if (rest.size() == key.size()) return std::nullopt;
  return ParentPath(key);
}

KeySpace::KeySpace(TreeFiles& files) : files_(files) {
  const std::set<std::string> folders = StoreFolders(files);
  std::vector<std::string> processes;
  std::vector<std::string> nested;
  for (const std::string& folder : folders) {
    if (folder.empty()) continue;
    const bool is_process = folder.starts_with(kProcessStorePrefix) && ParentPath(folder).empty();
    (is_process ? processes : nested).push_back(folder);
  }
  AddRootAndProcessStores(folders.contains(""), processes);
  for (const std::string& folder : nested) {
    const std::vector<Blank> blanks = AddStore(folder, Origin::kNestedStore);
    if (!blanks.empty()) has_every_name_ = false;
    blanks_.insert(blanks_.begin(), blanks.rbegin(), blanks.rend());
  }
  AddPlainFiles();
  if (!keys_.empty() && keys_.back().origin != Origin::kRootStore) {
    std::ranges::stable_sort(keys_, {}, &StoredKey::key);
    const auto same = [](const StoredKey& a, const StoredKey& b) { return a.key == b.key; };
    keys_.erase(std::unique(keys_.begin(), keys_.end(), same), keys_.end());
  }
  ReadMetadata();
}

std::vector<KeySpace::Blank> KeySpace::AddStore(const std::string& folder, Origin origin) {
  ocdbt::Index index = ocdbt::ReadIndex(files_.directory() / folder);
  const std::string prefix = origin == Origin::kNestedStore ? folder + "/" : "";
  const auto first_file = static_cast<uint32_t>(paths_.size());
  Budget::Spend((sizeof(StoredKey) + prefix.size()) * index.table.entries.size() +
                folder.size() * index.table.files.size());
  for (const std::string& path : index.table.files) paths_.push_back(JoinPath(folder, path));
  if (keys_.empty()) keys_.reserve(index.table.entries.size());
  for (auto& [key, value] : index.table.entries) {
    value.file += first_file;
    keys_.push_back({std::move(key.insert(0, prefix)), std::move(value), origin});
  }

  std::vector<Blank> blanks;
  for (ocdbt::Gap& gap : index.gaps) {
    Problem problem = blanks.size() < kMaxExplainedGaps
                          ? FileProblem(files_.directory(), JoinPath(folder, gap.file), gap.reason)
                          : Problem{"damaged_file", "is damaged in further places"};
    problem.message.insert(0, blanks.size() < kMaxExplainedGaps ? "the index file " : "the index ");
    gap.first_key.insert(0, prefix);
    if (gap.end_key) {
      gap.end_key->insert(0, prefix);
    } else if (!prefix.empty()) {
      gap.end_key = folder + static_cast<char>('/' + 1);
    }
    blanks.push_back({std::move(gap), std::move(problem)});
  }
  return blanks;
}

void KeySpace::AddRootAndProcessStores(bool has_root, const std::vector<std::string>& processes) {
  std::vector<Blank> blanks;
  if (has_root) blanks = AddStore("", Origin::kRootStore);
  for (const Blank& blank : blanks) root_problems_.push_back(blank.problem);
  if (processes.empty()) {
    has_every_name_ = blanks.empty();
    blanks_ = std::move(blanks);
  } else if (!blanks.empty() || keys_.empty()) {
    AddUnmergedStores(processes);
  } else {
    // A merge is one commit, so a whole root lacks either all of a process's keys or none. A store
    // that the root points into has been merged.
    std::set<std::string, std::less<>> merged;
    for (const std::string& path : paths_) merged.insert(path.substr(0, path.find('/')));
    for (const std::string& store : processes) {
      if (!merged.contains(store)) AddStore(store, Origin::kProcessStore);
    }
  }
}

void KeySpace::AddUnmergedStores(const std::vector<std::string>& processes) {
  // Only the first process writes Zarr metadata.
  const std::string first = fmt::format("{}0", kProcessStorePrefix);
  for (const std::string& store : processes) {
    for (Blank& blank : AddStore(store, Origin::kProcessStore)) {
      if (store == first) has_every_name_ = false;
      blanks_.push_back(std::move(blank));
    }
  }
  if (const auto absent = AbsentProcessStore(files_, processes)) {
    if (absent == first) has_every_name_ = false;
    blanks_.push_back(
        {.problem = {
             "missing_file",
             fmt::format("the folder {} is missing, and no root store has a copy of its keys",
                         *absent)}});
  }
}

void KeySpace::AddPlainFiles() {
  for (const FileInfo& file : files_.own()) {
    if (!IsMetadataKey(file.name) && !ChunkOwner(file.name)) continue;
    keys_.push_back({file.name,
                     {.file = static_cast<uint32_t>(paths_.size()), .length = file.size},
                     Origin::kPlainFile});
    paths_.push_back(file.name);
  }
}

void KeySpace::ReadMetadata() {
  std::vector<ocdbt::Value*> wanted;
  for (auto& [key, value, origin] : keys_) {
    if (value.inline_bytes || !IsMetadataKey(key) || value.length > kMaxZarrMetadataBytes ||
        files_.CheckRange(paths_[value.file], value.offset, value.length)) {
      continue;
    }
    wanted.push_back(&value);
    Budget::Spend(value.length);
  }
  const Location& directory = files_.directory();
  ParallelFor(wanted.size(), directory.store->traits().parallelism, [&](size_t i, int /*worker*/) {
    ocdbt::Value& value = *wanted[i];
    std::string text(value.length, '\0');
    directory.store->OpenReader((directory / paths_[value.file]).path)
        ->ReadInto(value.offset, AsMutableBytes(text));
    value.inline_bytes = std::move(text);
  });
}

std::span<const StoredKey> KeySpace::Under(std::string_view prefix) const {
  const auto first = std::ranges::lower_bound(keys_, prefix, std::less(), &StoredKey::key);
  const auto last = std::partition_point(
      first, keys_.end(), [&](const StoredKey& each) { return each.key.starts_with(prefix); });
  return {first, last};
}

const StoredKey* KeySpace::Find(std::string_view key) const {
  const auto found = std::ranges::lower_bound(keys_, key, std::less(), &StoredKey::key);
  return found != keys_.end() && found->key == key ? &*found : nullptr;
}

Problem KeySpace::Doubt(std::string_view prefix) const {
  for (const Blank& blank : blanks_) {
    Budget::Spend(sizeof(Blank) + prefix.size());
    if (blank.range.Touches(prefix)) return blank.problem;
  }
  return {};
}

}  // namespace shardkeep::orbax
