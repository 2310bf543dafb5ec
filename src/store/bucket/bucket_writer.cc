#include "store/bucket/bucket_writer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <exception>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread_pool.h"

namespace shardkeep {
namespace {

// Of one block that is larger than a part, and so must not be copied all at once.
constexpr size_t kPartsInFlight = 4;

// Writes one object:
//   1. Append copies blocks into the part that is being filled. If the file never outgrows that
//      part, Finish sends it with one Put, and that is all.
//   2. Otherwise whoever has the first full part writes the marker (see kUploadSuffix) and begins a
//      multipart upload.
//   3. Each Append sends the parts that it has filled. It keeps a part until the service has given
//      its receipt, so one that is lost is sent again like any other request.
//   4. Finish sends the last part, completes the upload and removes the marker.
//
// A writer that is destroyed unfinished tries once to abort the upload and remove the marker.
class BucketWriter final : public FileWriter {
 public:
  BucketWriter(Bucket bucket, std::string key, uint64_t part_bytes, std::shared_ptr<PartPool> pool)
      : bucket_(std::move(bucket)),
        key_(std::move(key)),
        part_bytes_(part_bytes),
        pool_(std::move(pool)) {}

  ~BucketWriter() override {
    if (has_marker_) TryToAbort();
  }

  uint64_t Append(Bytes block) override {
    std::vector<Part> full;
    std::unique_lock lock(filling_mutex_);
    const uint64_t offset = size_;
    while (!block.empty()) {
      // Only now is it known that the full part is not the whole file.
      if (filled_ == part_bytes_) {
        if (full.size() == kPartsInFlight) SendAll(std::exchange(full, {}));
        full.push_back(TakeFilled());
      }
      const uint64_t count = std::min<uint64_t>(block.size(), part_bytes_ - filled_);
      Fill(block.first(count));
      block = block.subspan(count);
    }
    lock.unlock();
    SendAll(full);
    return offset;
  }

  void Finish() override {
    const Part last = TakeFilled();
    if (last.number == 1) return Write([&] { client().Put(key_, last.body, std::nullopt); });
    Send(last);
    Complete();
    has_marker_ = false;
    RemoveMarker();
  }

 private:
  struct Part {
    int number = 0;
    SharedBytes body;
  };

  ObjectClient& client() const { return bucket_.client(); }
  std::string MarkerKey() const { return key_ + std::string(kUploadSuffix); }

  void Fill(Bytes bytes) {
    if (const uint64_t needed = filled_ + bytes.size(); filling_.size() < needed) {
      const uint64_t ample = part_bytes_ == kWholeFile ? 2 * needed : part_bytes_;
      // A file of one block needs no more memory than that.
      Buffer larger = pool_->Take(size_ == 0 ? needed : ample);
      std::copy_n(filling_.data(), filled_, larger.data());
      filling_ = std::move(larger);
    }
    std::memcpy(filling_.data() + filled_, bytes.data(), bytes.size());
    filled_ += bytes.size();
    size_ += bytes.size();
  }

  // The memory goes back to the pool when the last holder of the body lets go.
  Part TakeFilled() {
    const auto buffer = std::make_shared<Buffer>(std::exchange(filling_, {}));
    const auto give_back = [buffer, pool = pool_](const Bytes* bytes) {
      delete bytes;
      pool->Return(std::move(*buffer));
    };
    return {++parts_, {new Bytes(buffer->data(), std::exchange(filled_, 0)), give_back}};
  }

  // Retries a request. No file is missing for the caller, whatever the service has lost.
  void Write(const std::function<void()>& request) const {
    try {
      bucket_.Retry("write", key_, request);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      throw Explained(Error(ErrorCode::kStorage, error.what(), EIO),
                      "the service has dropped an upload: ");
    }
  }

  void SendAll(const std::vector<Part>& parts) {
    ParallelFor(parts.size(), kPartsInFlight, [&](size_t i, int /*worker*/) { Send(parts[i]); });
  }

  void Send(const Part& part) {
    BeginOnce();
    std::string receipt;
    Write([&] { receipt = client().PutPart(key_, upload_, part.number, part.body); });
    const std::lock_guard lock(upload_mutex_);
    receipts_.resize(std::max<size_t>(receipts_.size(), part.number));
    receipts_[part.number - 1] = std::move(receipt);
  }

  // Those who have waited for a beginning that failed share its failure, and do not try again.
  void BeginOnce() {
    const std::lock_guard lock(upload_mutex_);
    if (failure_to_begin_) std::rethrow_exception(failure_to_begin_);
    if (std::exchange(has_marker_, true)) return;
    try {
      Write([&] { client().Put(MarkerKey(), SharedCopy(""), std::nullopt); });
      Write([&] { upload_ = client().BeginUpload(key_); });
    } catch (...) {
      failure_to_begin_ = std::current_exception();
      throw;
    }
  }

  void Complete() const {
    bool in_doubt = false;
    Write([&] {
      try {
        client().CompleteUpload(key_, upload_, receipts_);
      } catch (const RequestError& error) {
        // The request fails if it is sent again after its own success.
        if (in_doubt && !IsTransient(error) && IsInPlace()) return;
        in_doubt = true;
        throw;
      }
    });
  }

  bool IsInPlace() const {
    try {
      return client().Head(key_).size == size_;
    } catch (const RequestError& error) {
      if (!IsMissing(error)) throw;
      return false;
    }
  }

  // Discards the parts of a failed upload. It tries only once, so as not to wait for a service that
  // has just failed; the marker then stays for a later clean-up.
  void TryToAbort() const {
    try {
      try {
        if (!upload_.empty()) client().AbortUpload(key_, upload_);
      } catch (const RequestError& error) {
        if (error.status() != 404) throw;
      }
      client().Delete(MarkerKey());
    } catch (const RequestError& error) {
      Log(LogLevel::kInfo, bucket_.Explain("abort the upload of", key_, error).what());
    }
  }

  // The file is complete by now, so a marker that cannot be removed, as with credentials that may
  // not delete, is only worth a warning.
  void RemoveMarker() const {
    try {
      bucket_.Retry("remove", MarkerKey(), [&] { client().Delete(MarkerKey()); });
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage) Log(LogLevel::kWarning, error.what());
    }
  }

  const Bucket bucket_;
  const std::string key_;
  const uint64_t part_bytes_;
  const std::shared_ptr<PartPool> pool_;

  std::mutex filling_mutex_;
  Buffer filling_;
  uint64_t filled_ = 0;
  uint64_t size_ = 0;
  int parts_ = 0;

  std::mutex upload_mutex_;
  bool has_marker_ = false;
  std::exception_ptr failure_to_begin_;
  std::string upload_;  // It does not change once a part is on its way.
  std::vector<std::string> receipts_;
};

}  // namespace

Buffer PartPool::Take(uint64_t size) {
  std::unique_lock lock(mutex_);
  Buffer buffer;
  if (!idle_.empty()) {
    buffer = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  buffer.Reserve(size);
  return buffer;
}

void PartPool::Return(Buffer buffer) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(buffer));
}

std::unique_ptr<FileWriter> OpenBucketWriter(Bucket bucket, std::string key, uint64_t part_bytes,
                                             std::shared_ptr<PartPool> pool) {
  return std::make_unique<BucketWriter>(std::move(bucket), std::move(key), part_bytes,
                                        std::move(pool));
}

}  // namespace shardkeep
