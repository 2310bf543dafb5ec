// The bucket store's threads and buffers, under the sanitizers. tests/python/cloud has the rest.

#include <map>
#include <mutex>
#include <numeric>

#include "save/plan/plan.h"
#include "store/bucket/bucket.h"
#include "store/bucket_url.h"
#include "store/store_suite.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

class MapClient final : public ObjectClient {
 public:
  int failing_part = -1;
  int failures = 0;  // How often that part is lost before it arrives.

  size_t open_uploads() const { return uploads_.size(); }

  ObjectInfo Head(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    return Find(key).info;
  }

  ObjectListing List(const std::string& folder, bool recursive) override {
    const std::lock_guard lock(mutex_);
    ObjectListing listing;
    for (const auto& [key, object] : objects_) {
      if (!key.starts_with(folder + "/")) continue;
      const size_t slash = key.find('/', folder.size() + 1);
      if (recursive || slash == std::string::npos) {
        listing.objects.push_back(object.info);
      } else {
        listing.folders.push_back(key.substr(0, slash));
      }
    }
    return listing;
  }

  bool HasObjects(const std::string& folder) override {
    return !List(folder, /*recursive=*/true).objects.empty();
  }

  bool KeepsEmptyFolders(const std::string& /*folder*/) override { return true; }
  void RemoveEmptyFolders(const std::string& /*folder*/) override {}

  SharedBytes Get(const std::string& key, uint64_t max_bytes) override {
    const SharedBytes all = GetRange(key, 0, UINT64_MAX);
    return all->size() <= max_bytes ? all : nullptr;
  }

  SharedBytes GetRange(const std::string& key, uint64_t offset, uint64_t size) override {
    const std::lock_guard lock(mutex_);
    const std::string_view contents = Find(key).contents;
    if (offset > contents.size()) throw RequestError(416, "InvalidRange", "");
    return SharedCopy(contents.substr(offset, size));
  }

  void Put(const std::string& key, SharedBytes body,
           const std::optional<std::string>& if_version) override {
    const std::lock_guard lock(mutex_);
    if (if_version && if_version != (objects_.contains(key) ? Find(key).info.version : "")) {
      throw RequestError(412, "PreconditionFailed", "");
    }
    objects_[key] = {{key, body->size(), 1, std::to_string(++writes_)}, std::string(AsText(*body))};
  }

  std::string BeginUpload(const std::string& /*key*/) override {
    const std::lock_guard lock(mutex_);
    return uploads_.try_emplace(std::to_string(++writes_)).first->first;
  }

  std::string PutPart(const std::string& /*key*/, const std::string& upload, int number,
                      SharedBytes body) override {
    const std::lock_guard lock(mutex_);
    if (number == failing_part && failures-- > 0) {
      throw RequestError(400, "RequestTimeout", "the key is hunter2");
    }
    std::string receipt = std::to_string(++writes_);
    uploads_.at(upload)[receipt] = AsText(*body);
    return receipt;
  }

  void CompleteUpload(const std::string& key, const std::string& upload,
                      const std::vector<std::string>& receipts) override {
    std::string contents;
    {
      const std::lock_guard lock(mutex_);
      for (const std::string& receipt : receipts) contents += uploads_.at(upload).at(receipt);
      uploads_.erase(upload);
    }
    Put(key, SharedCopy(contents), std::nullopt);
  }

  void AbortUpload(const std::string& /*key*/, const std::string& upload) override {
    const std::lock_guard lock(mutex_);
    uploads_.erase(upload);
  }

  std::vector<std::string> ListUploads(const std::string& /*key*/) override { return {}; }

  void Copy(const std::string& from, const std::string& to) override {
    Put(to, Get(from, UINT64_MAX), std::nullopt);
  }

  void Delete(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    objects_.erase(key);
  }

  std::vector<std::string> Secrets() override { return {"hunter2"}; }

 private:
  struct Object {
    ObjectInfo info;
    std::string contents;
  };

  const Object& Find(const std::string& key) const {
    if (!objects_.contains(key)) throw RequestError(404, "NoSuchKey", "");
    return objects_.at(key);
  }

  std::mutex mutex_;
  std::map<std::string, Object> objects_;
  std::map<std::string, std::map<std::string, std::string>> uploads_;  // Parts by receipt.
  int writes_ = 0;
};

Location InMap(const TempDir& /*unused*/) {
  return {BucketStore(std::make_shared<MapClient>(), "s3://bucket"), "root"};
}

Location InMapWithoutParts(const TempDir& /*unused*/) {
  return {BucketStore(std::make_shared<MapClient>(), "s3://bucket", {}, {.multipart = false}),
          "root"};
}

INSTANTIATE_TEST_SUITE_P(Bucket, AnyStore,
                         testing::Values(StoreKind{"map", InMap},
                                         StoreKind{"without_parts", InMapWithoutParts}),
                         KindName);

TEST(BucketStore, ALostPartIsSentAgainAndAFailedOrAbandonedUploadLeavesNothing) {
  const auto client = std::make_shared<MapClient>();
  const auto store = BucketStore(client, "s3://bucket", {.retries = 2, .first_pause_s = 1e-4},
                                 {.part_bytes = 1000});
  std::string block(9500, ' ');
  std::iota(block.begin(), block.end(), 0);
  store->OpenWriter("d/abandoned", 0)->Append(AsBytes(block));
  const auto write = [&](int failures) {
    client->failures = failures;
    const auto writer = store->OpenWriter("d/a", 0);
    writer->Append(AsBytes(block));
    writer->Finish();
  };
  for (const int part : {1, 6, 10}) {
    client->failing_part = part;
    EXPECT_ERROR(write(3), kStorage, "cannot write s3://bucket/d/a: the key is ***");
    EXPECT_TRUE(store->Walk("d").empty());
    write(2);
    EXPECT_EQ(store->Get("d/a", block.size()), block);
    store->Remove("d/a");
  }
  EXPECT_EQ(client->open_uploads(), 0);
}

TEST(TransferSettings, GrowWithTheCoresAsFarAsTheMemoryAllows) {
  const auto settings = [](int cores, uint64_t gib) {
    const TransferSettings chosen = TransferSettings::For(cores, gib * kGiB);
    return std::pair(chosen.concurrency, chosen.Traits().read_bytes / kMiB);
  };
  EXPECT_EQ(settings(2, 1), std::pair(16, 8UL));
  EXPECT_EQ(settings(16, 64), std::pair(32, 8UL));
  EXPECT_EQ(settings(32, 128), std::pair(64, 8UL));
  EXPECT_EQ(settings(192, 2048), std::pair(64, 16UL));
  EXPECT_EQ(settings(192, 8), std::pair(20, 8UL));
}

TEST(TransferSettings, AnyOfThemKeepASaveWithinItsLimit) {
  for (const int concurrency : {1, 2, 16, 64, kMaxConcurrency}) {
    for (const uint64_t part_bytes : {kMinPartBytes, 33 * kMiB, kMaxPartBytes}) {
      for (int flags = 0; flags < 8; ++flags) {
        const bool multipart = (flags & 1) != 0;
        const StoreTraits traits =
            TransferSettings{concurrency, part_bytes, multipart, !multipart}.Traits();
        EXPECT_EQ(MemoryPlan::For({}, false, false, traits).most_writers, concurrency);
        for (uint64_t limit = kMinMemoryLimit; limit < 64 * kGiB; limit += limit / 2) {
          const MemoryPlan plan =
              MemoryPlan::For(limit, false, (flags & 2) != 0, traits, (flags & 4) != 0);
          const uint64_t writers = plan.most_writers;
          const uint64_t copies = plan.file_bytes > plan.block_bytes
                                      ? (writers + 2) * part_bytes
                                      : writers * plan.block_bytes * traits.part_copies;
          EXPECT_GE(writers, 1);
          EXPECT_LE(writers, concurrency);
          EXPECT_LE(copies + plan.staging_bytes + plan.encoding_bytes + plan.transfer_bytes, limit);
        }
      }
    }
  }
}

TEST(BucketUrl, HasOneSpellingForEachKey) {
  for (const char* url : {"gs://b/a/c", "gs://b//a//c/", "gs:/b/a/c"}) {
    const BucketUrl parsed = ParseBucketUrl(url).value();
    EXPECT_EQ(parsed.scheme + " " + parsed.bucket + " " + parsed.path, "gs b a/c") << url;
  }
  EXPECT_FALSE(ParseBucketUrl("./s3://b"));
  EXPECT_ERROR(ParseBucketUrl("s3:///a"), kInvalid, "name of a bucket");
  EXPECT_ERROR(ParseBucketUrl("s3://b/\xff"), kInvalid, "UTF-8");
  EXPECT_ERROR(OpenLocal("s3://b/a"), kInvalid, "pip install 'shardkeep[cloud]'");
}

}  // namespace
}  // namespace shardkeep
