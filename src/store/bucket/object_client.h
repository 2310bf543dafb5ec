// The raw requests of an object storage service, where a file is an "object" and its path a "key".
// The Python bindings implement ObjectClient, so the core has no HTTP code. Bucket adds retries to
// it, and BucketStore makes a Store of that.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace shardkeep {

// Bytes that stay valid for as long as anyone holds them. An HTTP library may do so for a while
// after a request has failed, and may let go on any thread.
using SharedBytes = std::shared_ptr<const Bytes>;

inline SharedBytes SharedCopy(std::string_view contents) {
  const auto copy = std::make_shared<std::pair<std::string, Bytes>>(contents, Bytes());
  copy->second = AsBytes(copy->first);
  return {copy, &copy->second};
}

struct ObjectInfo {
  std::string key;
  uint64_t size = 0;
  int64_t modified_ns = 0;
  std::string version;  // Opaque, and never empty in the result of Head.
};

struct ObjectListing {
  std::vector<ObjectInfo> objects;
  std::vector<std::string> folders;  // Keys, without a slash at the end.
};

// How a request failed, in the terms of HTTP. The text may hold secrets.
class RequestError : public std::runtime_error {
 public:
  static constexpr int kNoAnswer = 0;  // A lost connection, a timeout, or half an answer.
  // The code for no connection to an endpoint that has never answered.
  static constexpr std::string_view kUnreached = "Unreached";

  RequestError(int status, std::string code, const std::string& text)
      : std::runtime_error(text), status_(status), code_(std::move(code)) {}

  int status() const { return status_; }
  // The service's name for the failure, such as "NoSuchBucket", or empty.
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string code_;
};

// The requests that one bucket takes. Methods block, are thread-safe and throw RequestError. They
// try only once, other than Upload.
class ObjectClient {
 public:
  virtual ~ObjectClient() = default;

  virtual ObjectInfo Head(const std::string& key) = 0;

  // What is directly in `folder`, or every object below it, in any order. The empty objects that
  // some tools make to stand for folders may be listed without the slash that ends their keys.
  virtual ObjectListing List(const std::string& folder, bool recursive) = 0;

  // The whole object, or null if it has more than `max_bytes`.
  virtual SharedBytes Get(const std::string& key, uint64_t max_bytes) = 0;

  // Fewer bytes, or status 416, if the object ends too early. `size` is not 0.
  virtual SharedBytes GetRange(const std::string& key, uint64_t offset, uint64_t size) = 0;

  // Status 412 if `if_version` is given and is not the object's. That of a missing one is empty.
  virtual void Put(const std::string& key, SharedBytes body,
                   const std::optional<std::string>& if_version) = 0;

  // Gives each part in turn, and then null. It may block, and throws to abort the upload.
  using PartSource = std::function<SharedBytes()>;

  // Writes an object whose parts, other than the last, have `part_bytes`. It sends several at once,
  // retries each, and lets go of each as soon as it is done with it.
  virtual void Upload(const std::string& key, uint64_t part_bytes, const PartSource& next) = 0;

  // Discards the parts of every unfinished Upload of `key`, whoever began it.
  virtual void AbortUploads(const std::string& key) = 0;

  // On the server, replacing any object `to`. Status 501 if this client cannot ask for that.
  virtual void Copy(const std::string& from, const std::string& to) = 0;

  virtual void Delete(const std::string& key) = 0;

  // The keys and tokens in use, which must not appear in any message.
  virtual std::vector<std::string> Secrets() = 0;
};

}  // namespace shardkeep
