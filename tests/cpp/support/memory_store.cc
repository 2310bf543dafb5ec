#include "support/memory_store.h"

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "store/local/local_file.h"
#include "store/location.h"
#include "support/memory_disk.h"

namespace shardkeep {
namespace {

using NodePtr = MemoryDisk::NodePtr;

class Memory final : public MemoryStore, public std::enable_shared_from_this<Memory> {
 public:
  explicit Memory(const MemoryStoreOptions& options) : options_(options), disk_(*options.clock) {}

  StoreTraits traits() const override { return options_.traits; }
  Clock& clock() const override { return *options_.clock; }
  std::string Url(const std::string& path) const override { return "memory://" + path; }

  std::optional<FileInfo> Stat(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    const NodePtr node = disk_.Find(path);
    return node ? std::optional(InfoOf(BaseName(path), *node)) : std::nullopt;
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    const std::lock_guard lock(mutex_);
    std::vector<FileInfo> entries;
    if (const NodePtr node = disk_.Find(directory)) {
      for (const auto& [name, child] : node->entries) {
        if (name.starts_with(prefix)) entries.push_back(InfoOf(name, *child));
      }
    }
    return entries;
  }

  std::unique_ptr<FileReader> OpenReader(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    NodePtr file = disk_.Find(path);
    if (!file || file->is_directory) Fail(ErrorCode::kNotFound, "there is no file {}", Shown(path));
    return std::make_unique<Reader>(shared_from_this(), path, std::move(file));
  }

  void Put(const std::string& path, std::string_view contents, PutMode mode) override {
    const std::lock_guard lock(mutex_);
    if (mode == PutMode::kExclusive && disk_.Find(path)) FailTaken(path);
    const bool in_place = mode == PutMode::kUnseen && !is_bucket();
    const NodePtr file = in_place ? Truncated(path) : disk_.NewNode(false);
    file->contents = file->synced_contents = contents;
    if (!in_place) Publish(path, file);
  }

  std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                         uint64_t /*expected_bytes*/) override {
    const std::lock_guard lock(mutex_);
    return std::make_unique<Writer>(shared_from_this(), path,
                                    is_bucket() ? disk_.NewNode(false) : Truncated(path));
  }

  bool Link(const std::string& from, const std::string& to) override {
    const std::lock_guard lock(mutex_);
    const NodePtr file = disk_.Find(from);
    if (!file || file->is_directory) Fail(ErrorCode::kNotFound, "there is no file {}", Shown(from));
    Publish(to, std::make_shared<MemoryDisk::Node>(*file));
    return true;
  }

  void Remove(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    RemoveIfEmpty(path);
  }

  void RemoveAll(const std::string& path) override {
    SK_CHECK(!path.empty());
    for (const FileInfo& entry : List(path, "")) RemoveAll(JoinPath(path, entry.name));
    Remove(path);
  }

  void MakeDirectory(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    if (!is_bucket()) EnsureDirectory(path);
  }

  void SyncDirectory(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    if (!is_bucket()) disk_.SyncDirectory(Directory(path));
  }

  Renames RenamesIn(const std::string& /*directory*/) override {
    return is_bucket() ? Renames::kNothing : options_.renames;
  }

  void MoveFile(const std::string& from, const std::string& to, PutMode mode) override {
    const std::lock_guard lock(mutex_);
    const NodePtr moved = Movable(from);
    if (!disk_.Find(ParentPath(to))) Fail(ErrorCode::kNotFound, "{} is gone", Shown(from));
    if (mode == PutMode::kExclusive && disk_.Find(to)) FailTaken(to);
    disk_.Change({LinkAt(from, nullptr), LinkAt(to, moved)});
  }

  void Rename(const std::string& from, const std::string& to) override {
    SK_CHECK(RenamesIn(from) == Renames::kFolders);
    const std::lock_guard lock(mutex_);
    const NodePtr moved = Movable(from);
    const NodePtr target = disk_.Find(to);
    if (target == moved) return;
    if (target && (target->is_directory != moved->is_directory || !target->entries.empty())) {
      FailTaken(to);
    }
    SK_CHECK(!to.starts_with(from + "/"));
    disk_.Change({LinkAt(from, nullptr), LinkAt(to, moved)});
  }

  bool CanExchange(const std::string& path) override {
    return options_.can_exchange && !is_bucket() && !path.empty() && Stat(path);
  }

  void Exchange(const std::string& a, const std::string& b) override {
    const std::lock_guard lock(mutex_);
    if (!options_.can_exchange) FailWith(EINVAL, "replace", b);
    const NodePtr first = Movable(a);
    const NodePtr second = Movable(b);
    disk_.Change({LinkAt(a, second), LinkAt(b, first)});
  }

  void PowerCut(uint64_t seed) override {
    const std::lock_guard lock(mutex_);
    disk_.PowerCut(seed);
  }

 private:
  struct OpenFile {
    std::shared_ptr<Memory> store;
    std::string path;
    NodePtr node;
  };

  class Reader final : public FileReader {
   public:
    Reader(std::shared_ptr<Memory> store, std::string path, NodePtr node)
        : file_{std::move(store), std::move(path), std::move(node)} {}

    void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
      const std::lock_guard lock(file_.store->mutex_);
      const Bytes contents = AsBytes(file_.node->contents);
      for (const MutableBytes part : parts) {
        if (part.empty()) continue;
        if (offset > contents.size() || part.size() > contents.size() - offset) {
          Fail(ErrorCode::kCorrupt, "bytes [{}, {}) of {} are needed, but that file has {} bytes",
               offset, offset + part.size(), file_.store->Shown(file_.path), contents.size());
        }
        std::ranges::copy(contents.subspan(offset, part.size()), part.begin());
        offset += part.size();
      }
    }

   private:
    OpenFile file_;
  };

  class Writer final : public FileWriter {
   public:
    Writer(std::shared_ptr<Memory> store, std::string path, NodePtr node)
        : file_{std::move(store), std::move(path), std::move(node)} {}

    uint64_t Append(Bytes block) override {
      const std::lock_guard lock(file_.store->mutex_);
      file_.node->modified_ns = file_.store->clock().UnixNanos();
      return file_.node->contents.append(AsText(block)).size() - block.size();
    }

    void WriteAt(uint64_t offset, Bytes block) override {
      const std::lock_guard lock(file_.store->mutex_);
      std::string& contents = file_.node->contents;
      contents.resize(std::max<uint64_t>(contents.size(), offset + block.size()));
      contents.replace(offset, block.size(), AsText(block));
    }

    void Finish() override {
      const std::lock_guard lock(file_.store->mutex_);
      file_.node->synced_contents = file_.node->contents;
      if (file_.store->is_bucket()) file_.store->Publish(file_.path, file_.node);
    }

   private:
    OpenFile file_;
  };

  static FileInfo InfoOf(std::string_view name, const MemoryDisk::Node& node) {
    return {std::string(name),
            node.is_directory,
            node.contents.size(),
            node.modified_ns,
            "",
            reinterpret_cast<uintptr_t>(&node)};
  }

  bool is_bucket() const { return !options_.traits.abilities.keeps_directories; }
  std::string Shown(const std::string& path) const { return Printable(Url(path)); }

  [[noreturn]] void FailWith(int number, std::string_view action, const std::string& path) const {
    const std::string url = Url(path);
    errno = number;
    FailErrno(action, url);
  }

  [[noreturn]] void FailTaken(const std::string& path) const {
    Fail(ErrorCode::kExists, "{} already exists", Shown(path));
  }

  // The rest needs `mutex_`.

  NodePtr Directory(const std::string& path) const {
    NodePtr node = disk_.Find(path);
    if (!node || !node->is_directory) FailWith(node ? ENOTDIR : ENOENT, "use the folder", path);
    return node;
  }

  NodePtr Movable(const std::string& path) const {
    SK_CHECK(!is_bucket());
    NodePtr node = disk_.Find(path);
    if (!node) Fail(ErrorCode::kNotFound, "{} is gone", Shown(path));
    return node;
  }

  MemoryDisk::Link LinkAt(const std::string& path, NodePtr node) const {
    return {Directory(std::string(ParentPath(path))), std::string(BaseName(path)), std::move(node)};
  }

  void SetName(const std::string& path, const NodePtr& node) {
    if (is_bucket() && node) EnsureDirectory(std::string(ParentPath(path)));
    disk_.Change({LinkAt(path, node)});
    if (is_bucket()) disk_.SyncAllDirectories();
  }

  void EnsureDirectory(const std::string& path) {
    if (!disk_.Find(path)) SetName(path, disk_.NewNode(true));
    Directory(path);
  }

  void Publish(const std::string& path, const NodePtr& file) {
    const NodePtr old = disk_.Find(path);
    if (old && old->is_directory) FailWith(EISDIR, "create", path);
    SetName(path, file);
  }

  // The file at `path`, emptied or new.
  NodePtr Truncated(const std::string& path) {
    NodePtr file = disk_.Find(path);
    if (!file || file->is_directory) Publish(path, file = disk_.NewNode(false));
    file->contents.clear();
    file->modified_ns = clock().UnixNanos();
    return file;
  }

  void RemoveIfEmpty(const std::string& path) {
    const NodePtr node = disk_.Find(path);
    if (!node || !node->entries.empty() || path.empty()) return;
    SetName(path, nullptr);
    if (is_bucket()) RemoveIfEmpty(std::string(ParentPath(path)));
  }

  const MemoryStoreOptions options_;
  std::mutex mutex_;
  MemoryDisk disk_;
};

}  // namespace

std::shared_ptr<MemoryStore> MemoryStore::Create(const MemoryStoreOptions& options) {
  return std::make_shared<Memory>(options);
}

std::shared_ptr<MemoryStore> StorageKind::Create() const {
  MemoryStoreOptions serial = options;
  serial.traits.parallelism = 1;
  return MemoryStore::Create(serial);
}

std::vector<StorageKind> StorageKinds() {
  return {{"Disk", {}},
          {"NoExchange", {.can_exchange = false}},
          {"RenamesFiles", {.can_exchange = false, .renames = Renames::kFiles}},
          {"RenamesNothing", {.can_exchange = false, .renames = Renames::kNothing}},
          {"Bucket", {.traits = {.abilities = kBucketAbilities}}}};
}

}  // namespace shardkeep
