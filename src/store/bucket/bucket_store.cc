#include <algorithm>
#include <cerrno>
#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "store/bucket/bucket.h"
#include "store/bucket/bucket_writer.h"
#include "store/bucket_url.h"
#include "store/location.h"

namespace shardkeep {
namespace {

// S3's limit on the parts of one multipart upload.
constexpr uint64_t kMaxParts = 10'000;

// Nothing in place of the error for a missing object.
template <typename Request>
auto IfPresent(Request request) -> std::optional<decltype(request())> {
  try {
    return request();
  } catch (const RequestError& error) {
    if (!IsMissing(error)) throw;
    return std::nullopt;
  }
}

[[noreturn]] void FailNoFile(const Bucket& bucket, const std::string& key) {
  Fail(ErrorCode::kNotFound, "there is no file {}", Printable(bucket.Url(key)));
}

class BucketReader final : public FileReader {
 public:
  BucketReader(Bucket bucket, std::string key) : bucket_(std::move(bucket)), key_(std::move(key)) {}

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    uint64_t size = 0;
    for (const MutableBytes part : parts) size += part.size();
    if (size == 0) return;
    SharedBytes body;
    bucket_.Retry("read", key_, [&] { body = Fetch(offset, size); });
    const std::byte* from = body->data();
    for (const MutableBytes part : parts) {
      std::copy_n(from, part.size(), part.data());
      from += part.size();
    }
  }

 private:
  SharedBytes Fetch(uint64_t offset, uint64_t size) const {
    try {
      if (offset <= INT64_MAX - size) {
        SharedBytes body = bucket_.client().GetRange(key_, offset, size);
        if (body->size() == size) return body;
      }
    } catch (const RequestError& error) {
      if (error.status() != 416) throw;
    }
    // Only the size of the object tells damage from an answer that was cut short.
    const uint64_t has = bucket_.client().Head(key_).size;
    if (offset <= has && size <= has - offset) {
      throw RequestError(RequestError::kNoAnswer, "", "the answer had the wrong length");
    }
    Fail(ErrorCode::kCorrupt, "bytes [{}, {}) of {} are needed, but that file has {} bytes", offset,
         offset + size, Printable(bucket_.Url(key_)), has);
  }

  const Bucket bucket_;
  const std::string key_;
};

class Objects final : public Store {
 public:
  Objects(Bucket bucket, const TransferSettings& transfers)
      : bucket_(std::move(bucket)), transfers_(transfers) {}

  StoreTraits traits() const override { return transfers_.Traits(); }
  std::string Url(const std::string& path) const override { return bucket_.Url(path); }

  std::optional<FileInfo> Stat(const std::string& path) override {
    const FileInfo folder{.name = std::string(BaseName(path)), .is_directory = true};
    if (path.empty()) return folder;
    if (!IsObjectKey(path)) return std::nullopt;
    std::optional<ObjectInfo> object;
    try {
      object = Head(path);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kStorage || error.error_number() == ETIMEDOUT) throw;
      return StatByListing(path, folder);
    }
    // An empty object may stand for a folder. The listing also tells a missing bucket from a
    // missing object, which the answer to HEAD does not.
    if ((!object || object->size == 0) && HasObjects(path)) return folder;
    if (!object) return std::nullopt;
    return FileInfo{folder.name, false, object->size, object->modified_ns, object->version};
  }

  std::vector<FileInfo> List(const std::string& directory, std::string_view prefix) override {
    std::vector<FileInfo> entries = Entries(directory, /*recursive=*/false);
    std::erase_if(entries, [&](const FileInfo& entry) {
      return entry.name.empty() || !entry.name.starts_with(prefix);
    });
    HideEmptyFolders(directory, entries);
    // Of a folder and an object with one name, the folder comes first and is the one to keep.
    const auto twins = [](const FileInfo& a, const FileInfo& b) { return a.name == b.name; };
    entries.erase(std::unique(entries.begin(), entries.end(), twins), entries.end());
    return entries;
  }

  std::vector<FileInfo> Walk(const std::string& directory) override {
    std::vector<FileInfo> files = Entries(directory, /*recursive=*/true);
    std::set<std::string, std::less<>> folders = {""};
    for (const FileInfo& file : files) {
      for (auto path = ParentPath(file.name); !folders.contains(path); path = ParentPath(path)) {
        folders.emplace(path);
      }
    }
    // A listing shows the object that stands for a folder like an empty file of the same name.
    ParallelFor(files.size(), transfers_.concurrency, [&](size_t i, int /*worker*/) {
      FileInfo& file = files[i];
      if (file.size > 0 || file.name.ends_with(kUploadSuffix)) return;
      file.is_directory = folders.contains(file.name) || !Head(JoinPath(directory, file.name));
    });
    std::erase_if(files, [](const FileInfo& file) { return file.is_directory; });
    return files;
  }

  std::string Get(const std::string& path, uint64_t max_bytes) override {
    if (!IsObjectKey(path)) FailNoFile(bucket_, path);
    SharedBytes body;
    bucket_.Retry("read", path, [&] { body = client().Get(path, max_bytes); });
    if (body) return std::string(AsText(*body));
    Fail(ErrorCode::kCorrupt, "{} is above the limit of {} bytes for such a file",
         Printable(Url(path)), max_bytes);
  }

  std::unique_ptr<FileReader> OpenReader(const std::string& path) override {
    if (!IsObjectKey(path)) FailNoFile(bucket_, path);
    return std::make_unique<BucketReader>(bucket_, path);
  }

  void Put(const std::string& path, std::string_view contents, PutMode mode) override {
    const SharedBytes body = SharedCopy(contents);
    if (mode == PutMode::kExclusive) return Create(path, body);
    if (mode == PutMode::kReplace) return Replace(path, body);
    bucket_.Retry("write", path, [&] { client().Put(path, body, std::nullopt); });
  }

  std::unique_ptr<FileWriter> OpenWriter(const std::string& path,
                                         uint64_t expected_bytes) override {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<PartPool> pool = pool_.lock();
    if (!pool) pool_ = pool = std::make_shared<PartPool>();
    const uint64_t part_bytes = std::max(transfers_.part_bytes, expected_bytes / kMaxParts + 1);
    return OpenBucketWriter(bucket_, path, transfers_.multipart ? part_bytes : kWholeFile,
                            std::move(pool));
  }

  bool Link(const std::string& from, const std::string& to) override {
    if (!IsObjectKey(from)) FailNoFile(bucket_, from);
    bool copied = true;
    bucket_.Retry("copy", from, [&] {
      try {
        client().Copy(from, to);
      } catch (const RequestError& error) {
        if (IsMissing(error) || IsTransient(error)) throw;
        copied = false;
      }
    });
    return copied;
  }

  void Remove(const std::string& path) override {
    if (!IsObjectKey(path)) return;
    if (path.ends_with(kUploadSuffix)) AbortUploads(path.substr(0, path.rfind(kUploadSuffix)));
    Delete(path);
  }

  void RemoveAll(const std::string& path) override {
    SK_CHECK(!path.empty());
    if (!IsObjectKey(path)) return;
    const std::vector<FileInfo> files = Entries(path, /*recursive=*/true);
    if (files.empty()) Remove(path);
    ParallelFor(files.size(), transfers_.concurrency,
                [&](size_t i, int /*worker*/) { Remove(JoinPath(path, files[i].name)); });
    if (std::ranges::any_of(files, [](const FileInfo& file) { return file.size == 0; })) {
      RemoveFolderObjects(path);
    }
    RemoveRealFolders(path);
  }

  void RemoveEmptyDirectories(const std::string& path) override {
    if (!IsObjectKey(path)) return;
    RemoveFolderObjects(path);
    RemoveRealFolders(path);
  }

  void MakeDirectory(const std::string& /*path*/) override {}
  void SyncDirectory(const std::string& /*path*/) override {}
  Renames RenamesIn(const std::string& /*directory*/) override { return Renames::kNothing; }
  void MoveFile(const std::string& /*from*/, const std::string& /*to*/, PutMode /*mode*/) override {
    SK_CHECK(false);
  }
  bool CanExchange(const std::string& /*path*/) override { return false; }
  void Rename(const std::string& /*from*/, const std::string& /*to*/) override { SK_CHECK(false); }
  void Exchange(const std::string& /*a*/, const std::string& /*b*/) override { SK_CHECK(false); }

 private:
  ObjectClient& client() const { return bucket_.client(); }

  std::optional<ObjectInfo> Head(const std::string& key) const {
    std::optional<ObjectInfo> object;
    bucket_.Retry("look at", key, [&] { object = IfPresent([&] { return client().Head(key); }); });
    return object;
  }

  void RetryListing(const std::string& directory, const std::function<void()>& request) const {
    bucket_.Retry("list", directory, [&] {
      try {
        request();
      } catch (const RequestError& error) {
        // A folder cannot be missing, only empty.
        if (error.status() != 404) throw;
        throw RequestError(error.status(), "NoSuchBucket", error.what());
      }
    });
  }

  bool HasObjects(const std::string& directory) const {
    bool found = false;
    RetryListing(directory, [&] { found = client().HasObjects(directory); });
    return found;
  }

  // Callers count on a folder to go with its last file, so that is how every bucket is shown.
  void HideEmptyFolders(const std::string& directory, std::vector<FileInfo>& entries) const {
    if (std::ranges::none_of(entries, &FileInfo::is_directory)) return;
    bool keeps = false;
    bucket_.Retry("list", directory, [&] { keeps = client().KeepsEmptyFolders(directory); });
    if (!keeps) return;
    ParallelFor(entries.size(), transfers_.concurrency, [&](size_t i, int /*worker*/) {
      FileInfo& entry = entries[i];
      if (entry.is_directory && !HasObjects(JoinPath(directory, entry.name))) entry.name.clear();
    });
    std::erase_if(entries, [](const FileInfo& entry) { return entry.name.empty(); });
  }

  // By name, folders first. An object that stands for `directory` itself has the empty name.
  std::vector<FileInfo> Entries(const std::string& directory, bool recursive) const {
    if (!directory.empty() && !IsObjectKey(directory)) return {};
    ObjectListing listing;
    RetryListing(directory, [&] { listing = client().List(directory, recursive); });
    const size_t skip = directory.empty() ? 0 : directory.size() + 1;
    const auto name = [&](const std::string& key) {
      return key.substr(std::min(skip, key.size()));
    };
    std::vector<FileInfo> entries;
    entries.reserve(listing.folders.size() + listing.objects.size());
    for (const std::string& folder : listing.folders) entries.push_back({name(folder), true});
    for (const ObjectInfo& object : listing.objects) {
      entries.push_back({name(object.key), false, object.size, object.modified_ns});
    }
    std::ranges::stable_sort(entries, {}, &FileInfo::name);
    return entries;
  }

  // For when HEAD is refused, which gives no reason. A listing either gives one, or shows that the
  // credentials are good for what is below `path` and not for that name itself.
  std::optional<FileInfo> StatByListing(const std::string& path, const FileInfo& folder) {
    if (HasObjects(path)) return folder;
    try {
      for (FileInfo& entry : List(std::string(ParentPath(path)), folder.name)) {
        if (entry.name == folder.name) return entry;
      }
    } catch (const Error& error) {
      if (error.error_number() != EACCES) throw;
    }
    return std::nullopt;
  }

  // False if the object has another version. `in_doubt` is set by a failure after which the
  // request may have taken effect.
  bool PutIf(const std::string& key, const SharedBytes& body, const std::string& version,
             bool& in_doubt) const {
    try {
      client().Put(key, body, version);
      return true;
    } catch (const RequestError& error) {
      if (error.status() == 412 || (IsMissing(error) && !version.empty())) return false;
      in_doubt |= error.status() != 409 && error.status() != 429;
      throw;
    }
  }

  // Put with PutMode::kExclusive:
  //   1. Write the object on condition that there is none.
  //   2. If there is one, and an earlier attempt may have taken effect, read it. The same contents
  //      count as our own success; if it has gone again, retry.
  //   3. Otherwise another writer has won: throw kExists.
  void Create(const std::string& key, const SharedBytes& body) const {
    bool in_doubt = false;
    bucket_.Retry("write", key, [&] {
      if (PutIf(key, body, "", in_doubt)) return;
      // A request that is sent again can collide with its own success.
      if (in_doubt) {
        const auto there = IfPresent([&] { return client().Get(key, body->size()); });
        if (!there) throw RequestError(409, "", "another writer made the file and removed it");
        if (*there && AsText(**there) == AsText(*body)) return;
      }
      Fail(ErrorCode::kExists, "{} already exists", Printable(Url(key)));
    });
  }

  // Put with PutMode::kReplace. The write is conditional, so that a request which arrives twice, or
  // late, cannot bring back contents that another writer has replaced since.
  //   1. Look up the object's version.
  //   2. Write on condition that it still has that version.
  //   3. If the version has changed, start again, unless an earlier attempt may have taken effect.
  void Replace(const std::string& key, const SharedBytes& body) const {
    bool in_doubt = false;
    std::optional<std::string> version;
    bucket_.Retry("write", key, [&] {
      if (!version) version = IfPresent([&] { return client().Head(key).version; }).value_or("");
      // After a doubtful attempt, either that took effect or it counts as replaced at once.
      if (PutIf(key, body, *version, in_doubt) || in_doubt) return;
      version.reset();
      throw RequestError(409, "", "another writer keeps changing the file");
    });
  }

  void Delete(const std::string& key) const {
    try {
      bucket_.Retry("remove", key, [&] { client().Delete(key); });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
  }

  // Some tools make an empty object, whose name ends in a slash, to stand for a folder.
  void RemoveFolderObjects(const std::string& path) const {
    for (const FileInfo& file : Entries(path, /*recursive=*/true)) {
      if (file.size == 0) Delete(JoinPath(path, file.name) + "/");
    }
  }

  // A hierarchical bucket has folders that are not objects, and keeps them when they are empty.
  void RemoveRealFolders(const std::string& path) const {
    Tidy("remove the empty folders of", path, "They hold nothing, and are not shown",
         [&] { client().RemoveEmptyFolders(path); });
  }

  void AbortUploads(const std::string& key) const {
    Tidy("abort the upload of", key,
         "Its parts are billed until a lifecycle rule of the bucket aborts it", [&] {
           for (const std::string& upload : client().ListUploads(key)) {
             try {
               client().AbortUpload(key, upload);
             } catch (const RequestError& error) {
               if (error.status() != 404) throw;
             }
           }
         });
  }

  // For a clean-up that takes rights of its own. A refusal is only a warning, with `consequence`.
  void Tidy(std::string_view action, const std::string& key, std::string_view consequence,
            const std::function<void()>& request) const {
    try {
      bucket_.Retry(action, key, request);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled || error.error_number() == ETIMEDOUT) throw;
      Log(LogLevel::kWarning, fmt::format("{}. {}", error.what(), consequence));
    }
  }

  const Bucket bucket_;
  const TransferSettings transfers_;
  std::mutex mutex_;
  std::weak_ptr<PartPool> pool_;
};

}  // namespace

std::shared_ptr<Store> BucketStore(std::shared_ptr<ObjectClient> client, std::string url,
                                   const RetryPolicy& policy, const TransferSettings& transfers) {
  return std::make_shared<Objects>(Bucket(std::move(client), std::move(url), policy), transfers);
}

}  // namespace shardkeep
