#include "support/faulty_store.h"

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "store/local/local_file.h"
#include "store/location.h"

namespace shardkeep {
namespace {

enum class Space : bool { kNotNeeded, kNeeded };

class Faulty final : public FaultyStore, public std::enable_shared_from_this<Faulty> {
  // Every operation goes through here.
  template <typename Body>
  std::invoke_result_t<Body> Run(std::string_view name, const std::string& path, Space space,
                                 const Body& body) {
    if (plan_.on_pause) plan_.on_pause();
    if (!Strikes(operations_++, space)) return body();
    NoteVictim(name, path);
    if (plan_.fault == Fault::kFailAfter) body();
    const std::string url = Url(path);
    errno = plan_.fault == Fault::kNoSpace ? ENOSPC : EIO;
    FailErrno(name, url);
  }

 public:
  Faulty(std::shared_ptr<Store> inner, FaultPlan plan, HostView host)
      : inner_(std::move(inner)), plan_(std::move(plan)), host_(std::move(host)) {}

  int64_t operations() const override { return operations_; }
  int64_t syncs() const override { return syncs_; }

  std::string victim() const override {
    const std::lock_guard lock(mutex_);
    return victim_;
  }

  StoreTraits traits() const override { return inner_->traits(); }
  Clock& clock() const override { return host_.clock != nullptr ? *host_.clock : inner_->clock(); }
  std::string Url(const std::string& path) const override { return host_.name + inner_->Url(path); }

  std::optional<FileInfo> Stat(const std::string& path) override {
    return Run("Stat", path, Space::kNotNeeded, [&] { return inner_->Stat(path); });
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    std::vector<FileInfo> entries =
        Run("List", directory, Space::kNotNeeded, [&] { return inner_->List(directory, prefix); });
    if (!plan_.on_pause || !abilities().keeps_directories) return entries;
    plan_.on_pause();
    std::erase_if(entries,
                  [&](auto& each) { return !inner_->Stat(JoinPath(directory, each.name)); });
    return entries;
  }

  std::vector<FileInfo> Walk(const std::string& directory) override {
    return Run("Walk", directory, Space::kNotNeeded, [&] { return inner_->Walk(directory); });
  }

  std::string Get(const std::string& path, uint64_t max_bytes) override {
    return Run("Get", path, Space::kNotNeeded, [&] { return inner_->Get(path, max_bytes); });
  }

  std::unique_ptr<FileReader> OpenReader(const std::string& path) override {
    return std::make_unique<Reader>(
        shared_from_this(), path,
        Run("OpenReader", path, Space::kNotNeeded, [&] { return inner_->OpenReader(path); }));
  }

  void Put(const std::string& path, std::string_view contents, PutMode mode) override {
    Run("Put", path, Space::kNeeded, [&] {
      if (!SkipsSync("Put", path)) return inner_->Put(path, contents, mode);
      inner_->Put(path, "", mode);
      inner_->OpenWriter(path, 0)->Append(AsBytes(contents));
    });
  }

  std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                         uint64_t expected_bytes) override {
    return std::make_unique<Writer>(shared_from_this(), path,
                                    Run("OpenWriter", path, Space::kNeeded,
                                        [&] { return inner_->OpenWriter(path, expected_bytes); }));
  }

  bool Link(const std::string& from, const std::string& to) override {
    return Run("Link", to, Space::kNeeded, [&] { return inner_->Link(from, to); });
  }

  void Remove(const std::string& path) override {
    Run("Remove", path, Space::kNotNeeded, [&] { inner_->Remove(path); });
  }

  void RemoveAll(const std::string& path) override {
    SK_CHECK(!path.empty());
    // First, so that a symbolic link is gone before the listing could follow it.
    Remove(path);
    const std::vector<FileInfo> entries = inner_->List(path, "");
    for (const FileInfo& entry : entries) RemoveAll(JoinPath(path, entry.name));
    if (!entries.empty()) Remove(path);
  }

  void MakeDirectory(const std::string& path) override {
    Run("MakeDirectory", path, Space::kNeeded, [&] { inner_->MakeDirectory(path); });
  }

  void SyncDirectory(const std::string& path) override {
    Run("SyncDirectory", path, Space::kNotNeeded, [&] {
      if (!SkipsSync("SyncDirectory", path)) inner_->SyncDirectory(path);
    });
  }

  Renames RenamesIn(const std::string& directory) override { return inner_->RenamesIn(directory); }

  // Where nothing is renamed it takes the steps that a mount with no links does, so that a fault or
  // another host can come between them.
  void MoveFile(const std::string& from, const std::string& to, PutMode mode) override {
    if (RenamesIn(to) != Renames::kNothing) {
      return Run("MoveFile", to, Space::kNotNeeded, [&] { inner_->MoveFile(from, to, mode); });
    }
    const std::string contents = Get(from, UINT64_MAX);
    std::unique_ptr<FileWriter> file;
    while (!file) {
      Run("Create", to, Space::kNeeded, [&] {
        if (!inner_->Stat(to)) file = inner_->OpenWriter(to, 0);
      });
      if (!file && mode == PutMode::kExclusive) Fail(ErrorCode::kExists, "{} already exists", to);
      if (!file) Remove(to);
    }
    try {
      Run("Copy", to, Space::kNeeded, [&] {
        file->Append(AsBytes(contents));
        file->Finish();
      });
    } catch (const Error&) {
      Remove(to);
      throw;
    }
    Remove(from);
  }

  void RemoveEmptyDirectories(const std::string& path) override {
    Run("RemoveEmptyDirectories", path, Space::kNotNeeded,
        [&] { inner_->RemoveEmptyDirectories(path); });
  }

  void Rename(const std::string& from, const std::string& to) override {
    Run("Rename", to, Space::kNotNeeded, [&] { inner_->Rename(from, to); });
  }

  bool CanExchange(const std::string& path) override {
    return Run("CanExchange", path, Space::kNotNeeded,
               [&] { return host_.can_exchange && inner_->CanExchange(path); });
  }

  void Exchange(const std::string& a, const std::string& b) override {
    Run("Exchange", b, Space::kNotNeeded, [&] { inner_->Exchange(a, b); });
  }

 private:
  class Reader final : public FileReader {
   public:
    Reader(std::shared_ptr<Faulty> store, std::string path, std::unique_ptr<FileReader> inner)
        : store_(std::move(store)), path_(std::move(path)), inner_(std::move(inner)) {}

    void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
      store_->Run("Read", path_, Space::kNotNeeded, [&] { inner_->Read(offset, parts); });
    }

    uint64_t PreferredAlignment(uint64_t offset, uint64_t size) override {
      return inner_->PreferredAlignment(offset, size);
    }

   private:
    std::shared_ptr<Faulty> store_;
    std::string path_;
    std::unique_ptr<FileReader> inner_;
  };

  class Writer final : public FileWriter {
   public:
    Writer(std::shared_ptr<Faulty> store, std::string path, std::unique_ptr<FileWriter> inner)
        : store_(std::move(store)), path_(std::move(path)), inner_(std::move(inner)) {}

    uint64_t Append(Bytes block) override {
      return store_->Run("Append", path_, Space::kNeeded, [&] { return inner_->Append(block); });
    }

    void WriteAt(uint64_t offset, Bytes block) override {
      store_->Run("WriteAt", path_, Space::kNeeded, [&] { inner_->WriteAt(offset, block); });
    }

    void Finish() override {
      store_->Run("Finish", path_, Space::kNeeded, [&] {
        if (!store_->SkipsSync("Finish", path_)) inner_->Finish();
      });
    }

   private:
    std::shared_ptr<Faulty> store_;
    std::string path_;
    std::unique_ptr<FileWriter> inner_;
  };

  bool Strikes(int64_t operation, Space space) const {
    switch (plan_.fault) {
      case Fault::kDie:
        return operation >= plan_.at;
      case Fault::kFailBefore:
      case Fault::kFailAfter:
        return operation == plan_.at;
      case Fault::kNoSpace:
        return operation >= plan_.at && space == Space::kNeeded;
      case Fault::kNone:
      case Fault::kSkipSync:
        break;
    }
    return false;
  }

  // Counts one sync. A bucket has none.
  bool SkipsSync(std::string_view name, const std::string& path) {
    if (!abilities().keeps_directories || syncs_++ != plan_.at || plan_.fault != Fault::kSkipSync) {
      return false;
    }
    NoteVictim(name, path);
    return true;
  }

  void NoteVictim(std::string_view name, const std::string& path) {
    const std::lock_guard lock(mutex_);
    if (victim_.empty()) victim_ = fmt::format("{} {}", name, path);
  }

  const std::shared_ptr<Store> inner_;
  const FaultPlan plan_;
  const HostView host_;
  std::atomic<int64_t> operations_ = 0;
  std::atomic<int64_t> syncs_ = 0;
  mutable std::mutex mutex_;
  std::string victim_;
};

}  // namespace

uint64_t SimulationSeeds() {
  const char* text = std::getenv("SHARDKEEP_SIMULATION_SEEDS");
  return text == nullptr ? 1 : std::stoull(text);
}

std::shared_ptr<FaultyStore> FaultyStore::Create(std::shared_ptr<Store> inner, FaultPlan plan,
                                                 HostView host) {
  return std::make_shared<Faulty>(std::move(inner), std::move(plan), std::move(host));
}

}  // namespace shardkeep
