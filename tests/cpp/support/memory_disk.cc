#include "support/memory_disk.h"

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "base/clock.h"

namespace shardkeep {
namespace {

MemoryDisk::NodePtr EntryOf(const MemoryDisk::Entries& entries, std::string_view name) {
  const auto found = entries.find(name);
  return found == entries.end() ? nullptr : found->second;
}

void SetEntry(MemoryDisk::Entries& entries, const MemoryDisk::Link& link) {
  if (link.node) {
    entries[link.name] = link.node;
  } else {
    entries.erase(link.name);
  }
}

// What may be left of contents that were not synced: the old, the new, or the new with holes.
std::string TornContents(const MemoryDisk::Node& file, std::mt19937_64& random) {
  constexpr size_t kSectorBytes = 512;
  const uint64_t fate = random() % 4;
  if (fate == 0) return file.synced_contents;
  std::string torn = file.contents;
  if (fate == 1) return torn;
  if (fate == 2) torn.resize(random() % (torn.size() + 1));
  for (size_t at = 0; at < torn.size(); at += kSectorBytes) {
    const size_t size = std::min(kSectorBytes, torn.size() - at);
    if (random() % 2 == 0) torn.replace(at, size, size, '\0');
  }
  return torn;
}

// `random` is null to keep nothing that was not synced.
void RevertToSynced(MemoryDisk::Node& node, std::mt19937_64* random) {
  if (random != nullptr && node.contents != node.synced_contents) {
    node.synced_contents = TornContents(node, *random);
  }
  node.contents = node.synced_contents;
  node.entries = node.synced_entries;
  for (const auto& [name, child] : node.entries) RevertToSynced(*child, random);
}

}  // namespace

MemoryDisk::NodePtr MemoryDisk::NewNode(bool is_directory) const {
  return std::make_shared<Node>(
      Node{.is_directory = is_directory, .modified_ns = clock_.UnixNanos()});
}

MemoryDisk::NodePtr MemoryDisk::Find(std::string_view path) const {
  NodePtr node = root_;
  while (node && !path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    node = EntryOf(node->entries, name);
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return node;
}

void MemoryDisk::Change(const std::vector<Link>& links) {
  Edits& change = unsynced_.emplace_back();
  for (const Link& link : links) {
    change.push_back({link, EntryOf(link.directory->entries, link.name)});
    SetEntry(link.directory->entries, link);
    link.directory->modified_ns = clock_.UnixNanos();
  }
}

void MemoryDisk::Persist(const Edits& change) {
  for (const auto& [link, replaced] : change) {
    if (EntryOf(link.directory->synced_entries, link.name) != replaced) return;
  }
  for (const Edit& edit : change) SetEntry(edit.link.directory->synced_entries, edit.link);
}

void MemoryDisk::SyncDirectory(const NodePtr& directory) {
  // A rename between directories takes along the earlier changes to its name in the other one.
  std::set<std::pair<const Node*, std::string>> names;
  std::vector<bool> due(unsynced_.size());
  for (size_t i = unsynced_.size(); i-- > 0;) {
    due[i] = std::ranges::any_of(unsynced_[i], [&](const Edit& edit) {
      const Link& link = edit.link;
      return link.directory == directory || names.contains({link.directory.get(), link.name});
    });
    if (!due[i]) continue;
    for (const Edit& edit : unsynced_[i]) names.emplace(edit.link.directory.get(), edit.link.name);
  }
  std::vector<Edits> changes = std::exchange(unsynced_, {});
  for (size_t i = 0; i < changes.size(); ++i) {
    due[i] ? Persist(changes[i]) : unsynced_.push_back(std::move(changes[i]));
  }
}

void MemoryDisk::SyncAllDirectories() {
  for (const Edits& change : std::exchange(unsynced_, {})) Persist(change);
}

void MemoryDisk::PowerCut(uint64_t seed) {
  std::mt19937_64 random(seed);
  // Some seeds keep most changes, or a long chain of them would hardly ever survive.
  const uint64_t eighths_kept = seed == 0 ? 0 : 4 + random() % 4;
  for (const Edits& change : std::exchange(unsynced_, {})) {
    if (random() % 8 < eighths_kept) Persist(change);
  }
  RevertToSynced(*root_, seed == 0 ? nullptr : &random);
}

}  // namespace shardkeep
