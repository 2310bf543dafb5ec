// The raw requests of an object storage service, where a file is an "object" and its path a "key".
// The Python bindings implement ObjectClient, so the core has no HTTP code. Bucket adds retries to
// it, and BucketStore makes a Store of that.

#pragma once

#include <cstdint>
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
  // The code for credentials that have expired, and that the client has not yet been able to renew.
  static constexpr std::string_view kExpired = "ExpiredToken";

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
// never repeat a request as it was, but may send it to another region or with renewed credentials.
class ObjectClient {
 public:
  virtual ~ObjectClient() = default;

  virtual ObjectInfo Head(const std::string& key) = 0;

  // What is directly in `folder`, or every object below it, in any order. The empty objects that
  // some tools make to stand for folders may be listed without the slash that ends their keys.
  virtual ObjectListing List(const std::string& folder, bool recursive) = 0;

  // Whether any object is below `folder`, other than one that stands for `folder` itself.
  virtual bool HasObjects(const std::string& folder) = 0;

  // Whether a folder outlives its last object, and so may be listed with nothing in it, as in a
  // hierarchical bucket of GCS. `folder` is one that the credentials are good for.
  virtual bool KeepsEmptyFolders(const std::string& folder) = 0;

  // Removes those of `folder` and the folders below it that are kept with no object in them.
  virtual void RemoveEmptyFolders(const std::string& folder) = 0;

  // The whole object, or null if it has more than `max_bytes`.
  virtual SharedBytes Get(const std::string& key, uint64_t max_bytes) = 0;

  // Fewer bytes, or status 416, if the object ends too early. `size` is not 0.
  virtual SharedBytes GetRange(const std::string& key, uint64_t offset, uint64_t size) = 0;

  // Status 412 if `if_version` is given and is not the object's. That of a missing one is empty.
  virtual void Put(const std::string& key, SharedBytes body,
                   const std::optional<std::string>& if_version) = 0;

  // Begins a multipart upload of `key`, and returns its id.
  virtual std::string BeginUpload(const std::string& key) = 0;

  // Stores the part `number`, counting from 1, in place of any earlier one. Returns its receipt.
  virtual std::string PutPart(const std::string& key, const std::string& upload, int number,
                              SharedBytes body) = 0;

  // Makes the object from the parts, given the receipt of each in order, and ends the upload.
  virtual void CompleteUpload(const std::string& key, const std::string& upload,
                              const std::vector<std::string>& receipts) = 0;

  // Discards the parts. Status 404 if the upload has ended.
  virtual void AbortUpload(const std::string& key, const std::string& upload) = 0;

  // The ids of the unfinished uploads of `key`, whoever began them.
  virtual std::vector<std::string> ListUploads(const std::string& key) = 0;

  // On the server, replacing any object `to`. Status 501 if this client cannot ask for that.
  virtual void Copy(const std::string& from, const std::string& to) = 0;

  virtual void Delete(const std::string& key) = 0;

  // The keys and tokens in use, which must not appear in any message.
  virtual std::vector<std::string> Secrets() = 0;
};

}  // namespace shardkeep
