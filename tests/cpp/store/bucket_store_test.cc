// The bucket store's threads and buffers, under the sanitizers. tests/python/cloud has the rest.

#include <map>
#include <mutex>

#include "store/bucket/bucket.h"
#include "store/bucket_url.h"
#include "store/store_suite.h"
#include "support/errors.h"

namespace shardkeep {
namespace {

class MapClient final : public ObjectClient {
 public:
  int failing_part = -1;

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

  void Upload(const std::string& key, uint64_t part_bytes, const PartSource& next) override {
    std::string contents;
    for (int number = 0; const SharedBytes part = next(); ++number) {
      if (number == failing_part) throw RequestError(500, "InternalError", "the key is hunter2");
      EXPECT_EQ(contents.size(), number * part_bytes);
      contents += AsText(*part);
    }
    Put(key, SharedCopy(contents), std::nullopt);
  }

  void AbortUploads(const std::string& /*key*/) override {}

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
  int writes_ = 0;
};

Location InMap(const TempDir& /*unused*/) {
  return {BucketStore(std::make_shared<MapClient>(), "s3://bucket"), "root"};
}

INSTANTIATE_TEST_SUITE_P(Bucket, AnyStore, testing::Values(StoreKind{"map", InMap}), KindName);

TEST(BucketStore, AFailedOrAbandonedUploadLeavesNothing) {
  const auto client = std::make_shared<MapClient>();
  const auto store = BucketStore(client, "s3://bucket");
  const std::string block(3 * store->traits().part_bytes + 1, 'x');
  store->OpenWriter("d/abandoned", 0)->Append(AsBytes(block));
  const auto write = [&] {
    const auto writer = store->OpenWriter("d/a", 0);
    writer->Append(AsBytes(block));
    writer->Finish();
  };
  for (const int part : {0, 2, 3}) {
    client->failing_part = part;
    EXPECT_ERROR(write(), kStorage, "cannot write s3://bucket/d/a: the key is ***");
  }
  EXPECT_TRUE(store->Walk("d").empty());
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
