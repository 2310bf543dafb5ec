#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace shardkeep {

// The files and directories behind a MemoryStore, each as it is now and as it was last synced.
// Not thread-safe.
class MemoryDisk {
 public:
  struct Node;
  using NodePtr = std::shared_ptr<Node>;
  using Entries = std::map<std::string, NodePtr, std::less<>>;

  struct Node {
    bool is_directory = false;
    int64_t modified_ns = 0;
    std::string contents;
    std::string synced_contents;
    Entries entries;
    Entries synced_entries;
  };

  // Points a name at `node`, or removes it if that is null.
  struct Link {
    NodePtr directory;
    std::string name;
    NodePtr node;
  };

  explicit MemoryDisk(const Clock& clock) : clock_(clock) {}

  NodePtr NewNode(bool is_directory) const;

  // Null if there is none.
  NodePtr Find(std::string_view path) const;

  // The links survive a power cut together or not at all.
  void Change(const std::vector<Link>& links);

  void SyncDirectory(const NodePtr& directory);
  void SyncAllDirectories();
  void PowerCut(uint64_t seed);

 private:
  struct Edit {
    Link link;
    NodePtr replaced;
  };
  using Edits = std::vector<Edit>;

  // Makes a change durable, unless it builds on one that is not.
  static void Persist(const Edits& change);

  const Clock& clock_;
  NodePtr root_ = NewNode(/*is_directory=*/true);
  std::vector<Edits> unsynced_;  // Oldest first.
};

}  // namespace shardkeep
