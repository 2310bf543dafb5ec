#include "ocdbt/reader.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "ocdbt/manifest.h"

namespace shardkeep::ocdbt {
namespace {

constexpr std::string_view kManifestStem = "manifest.";
// A numbered manifest is named `manifest.` and its generation in this many hexadecimal digits.
constexpr size_t kGenerationDigits = 16;
// After this many bad nodes the store is not worth more requests.
constexpr size_t kMaxGaps = 1024;
// A gap, the request that found it and the message about it.
constexpr uint64_t kGapCost = 4 * kKiB;

bool IsNumberedManifest(std::string_view name) {
  return name.size() == kManifestStem.size() + kGenerationDigits &&
         name.starts_with(kManifestStem) &&
         name.find_first_not_of("0123456789abcdef", kManifestStem.size()) == std::string::npos;
}

// What `error` says about a stored file. Rethrows it if it says nothing.
std::string ProblemOf(const Error& error) {
  if (error.code() == ErrorCode::kNotFound) return "is missing";
  if (error.code() != ErrorCode::kCorrupt) throw error;
  Budget::Check();
  return fmt::format("is damaged: {}", error.what());
}

class IndexReader {
 public:
  explicit IndexReader(Location directory) : directory_(std::move(directory)) {}

  Index Read() && {
    if (const std::optional<Root> root = FindRoot()) {
      Visit(root->file, root->node, root->height, std::nullopt);
    }
    return std::move(index_);
  }

 private:
  std::optional<Manifest> ReadManifest(const std::string& name) {
    try {
      return DecodeManifest(directory_.store->Get((directory_ / name).path, kMaxObjectBytes));
    } catch (const Error& error) {
      index_.gaps.push_back({.file = name, .reason = ProblemOf(error)});
      return std::nullopt;
    }
  }

  // An older numbered manifest is no substitute for the newest: its values may be stale.
  std::optional<Root> FindRoot() {
    std::optional<Manifest> manifest = ReadManifest(std::string(kManifestName));
    if (manifest && !manifest->numbered) return manifest->root;
    std::string newest;
    for (const FileInfo& file : directory_.store->List(directory_.path, kManifestStem)) {
      if (IsNumberedManifest(file.name)) newest = file.name;
    }
    if (!newest.empty()) {
      manifest = ReadManifest(newest);
    } else if (manifest) {
      index_.gaps.push_back({.file = std::string(kManifestName),
                             .reason = "refers to numbered manifests, and there is none"});
    }
    return manifest ? manifest->root : std::nullopt;
  }

  std::string Fetch(const std::string& path, const NodeRef& ref) {
    const Location file = directory_ / path;
    const auto [size, is_new] = file_sizes_.try_emplace(path);
    if (is_new) {
      const std::optional<FileInfo> info = file.store->Stat(file.path);
      if (info && !info->is_directory) size->second = info->size;
    }
    const std::optional<uint64_t> known = size->second;
    if (!known) Fail(ErrorCode::kNotFound, "there is no file {}", file.Shown());
    if (ref.length > *known || ref.offset > *known - ref.length) {
      Fail(ErrorCode::kCorrupt, "it ends at byte {}, before the end of an index node", *known);
    }
    if (ref.length > kMaxObjectBytes) {
      Fail(ErrorCode::kCorrupt, "a node is larger than the limit of {} bytes", kMaxObjectBytes);
    }
    // Nodes that share bytes would let a small file stand for an enormous tree.
    std::map<uint64_t, uint64_t>& ends = visited_[path];
    const auto after = ends.lower_bound(ref.offset);
    if ((after != ends.end() && after->first < ref.offset + ref.length) ||
        (after != ends.begin() && std::prev(after)->second > ref.offset)) {
      Fail(ErrorCode::kCorrupt, "the index refers to one node twice");
    }
    ends[ref.offset] = ref.offset + ref.length;
    std::string stored(ref.length, '\0');
    file.store->OpenReader(file.path)->ReadInto(ref.offset, AsMutableBytes(stored));
    return stored;
  }

  Node ReadNode(const FileName& file, const NodeRef& ref, int height,
                const std::optional<std::string>& end_key) {
    const std::string_view prefix = std::string_view(ref.first_key).substr(0, ref.prefix_size);
    Node node = DecodeNode(Fetch(file.path, ref), prefix, file.base());
    if (node.height != height) {
      Fail(ErrorCode::kCorrupt, "a node has height {} where {} is due", node.height, height);
    }
    const std::string& first = height == 0 ? node.entries[0].key : node.children[0].first_key;
    const std::string& last =
        height == 0 ? node.entries.back().key : node.children.back().first_key;
    if (first < ref.first_key || (end_key && last >= *end_key)) {
      Fail(ErrorCode::kCorrupt, "a node holds keys outside its range");
    }
    return node;
  }

  // Heights fall by one, from at most 255, so this ends.
  void Visit(const FileName& file, const NodeRef& ref, int height,
             const std::optional<std::string>& end_key) {
    CheckInterrupt();
    const auto lose = [&](std::string reason) {
      Budget::Spend(kGapCost + ref.first_key.size() + end_key.value_or("").size() +
                    file.path.size());
      index_.gaps.push_back({ref.first_key, end_key, file.path, std::move(reason)});
    };
    if (!StaysInside(file.path)) return lose("is outside the checkpoint, so it was not read");
    Node node;
    try {
      node = ReadNode(file, ref, height, end_key);
    } catch (const Error& error) {
      return lose(ProblemOf(error));
    }
    Keep(node);
    for (size_t i = 0; i < node.children.size(); ++i) {
      if (index_.gaps.size() >= kMaxGaps) {
        index_.gaps.push_back({node.children[i].first_key, end_key, file.path,
                               "has too many damaged nodes below it to read on"});
        return;
      }
      const bool is_last = i + 1 == node.children.size();
      Visit(node.files[node.children[i].file], node.children[i], height - 1,
            is_last ? end_key : node.children[i + 1].first_key);
    }
  }

  void Keep(Node& node) {
    Table& table = index_.table;
    std::vector<std::optional<uint32_t>> numbers(node.files.size());
    for (auto& [key, value] : node.entries) {
      if (value.inline_bytes) continue;
      std::optional<uint32_t>& number = numbers[value.file];
      if (!number) {
        const std::string& path = node.files[value.file].path;
        number = file_numbers_.try_emplace(path, table.files.size()).first->second;
        if (*number == table.files.size()) table.files.push_back(path);
      }
      value.file = *number;
    }
    if (table.entries.empty()) {
      table.entries = std::move(node.entries);
    } else {
      std::ranges::move(node.entries, std::back_inserter(table.entries));
    }
  }

  const Location directory_;
  Index index_;
  std::map<std::string, std::optional<uint64_t>> file_sizes_;
  std::map<std::string, std::map<uint64_t, uint64_t>> visited_;  // By file, from start to end.
  std::unordered_map<std::string, uint32_t> file_numbers_;
};

}  // namespace

bool Gap::Touches(std::string_view prefix) const {
  return (first_key <= prefix || first_key.starts_with(prefix)) && (!end_key || prefix < *end_key);
}

bool IsManifestName(std::string_view name) {
  return name == kManifestName || IsNumberedManifest(name);
}

Index ReadIndex(const Location& directory) {
  const Budget budget;
  return IndexReader(directory).Read();
}

}  // namespace shardkeep::ocdbt
