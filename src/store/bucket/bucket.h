// Retries and error translation for object storage. The bucket store and its writers wrap their
// ObjectClient requests in Bucket::Retry, so the code above them sees only an Error, and only once
// trying again is of no use.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "shardkeep/error.h"
#include "store/bucket/object_client.h"
#include "store/bucket/transfer_settings.h"
#include "store/store.h"

namespace shardkeep {

struct RetryPolicy {
  int retries = 10;
  // Pauses double from the first to the longest, and each is shortened at random by up to half.
  double first_pause_s = 0.2;
  double longest_pause_s = 15;
  // No attempt starts later than this after the first one failed.
  double patience_s = 300;
};

// A client, with the rules for its failures: which are tried again, and what the others become.
class Bucket {
 public:
  // `url` is that of the bucket itself, such as "s3://name".
  Bucket(std::shared_ptr<ObjectClient> client, std::string url, const RetryPolicy& policy);

  ObjectClient& client() const { return *client_; }
  std::string Url(const std::string& key) const;

  // Runs `request` until it returns, or fails in a way that will not pass, or the policy is spent.
  // A request that follows one which was given up, as a clean-up does, gets few retries.
  // `action` is a verb for messages. A RequestError is thrown as what Explain makes of it.
  void Retry(std::string_view action, const std::string& key,
             const std::function<void()>& request) const;

  // kNotFound for a missing object. All else is kStorage, with an error number: EACCES for denied
  // access, ENXIO for a missing bucket, ENOTSUP for a zonal one, ETIMEDOUT if the request may yet
  // take effect, or EIO.
  Error Explain(std::string_view action, const std::string& key, const RequestError& error) const;

 private:
  void RetryUpTo(int retries, std::string_view action, const std::string& key,
                 const std::function<void()>& request) const;
  std::string Describe(const RequestError& error) const;

  std::shared_ptr<ObjectClient> client_;
  std::string url_;
  RetryPolicy policy_;
  // When a request was last given up, or 0 if one has succeeded since. Copies share it.
  std::shared_ptr<std::atomic<int64_t>> gave_up_ns_ = std::make_shared<std::atomic<int64_t>>(0);
};

// Whether the object is missing, as opposed to its bucket or anything else.
bool IsMissing(const RequestError& error);

// Whether the same request may succeed a moment later.
bool IsTransient(const RequestError& error);

// The bucket at `url`, such as "s3://name", as a Store. Bucket::Explain tells its errors apart.
std::shared_ptr<Store> BucketStore(std::shared_ptr<ObjectClient> client, std::string url,
                                   const RetryPolicy& policy = {},
                                   const TransferSettings& transfers = {});

}  // namespace shardkeep
