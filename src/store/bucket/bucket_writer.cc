#include "store/bucket/bucket_writer.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/thread_pool.h"

namespace shardkeep {
namespace {

// Bounds how long an abandoned upload waits for its parts in flight before it is aborted.
constexpr std::chrono::seconds kLongestDrain{10};
constexpr size_t kPartsInFlight = 4;  // Of one block that is larger than a part.

// What passes between a writer, the thread of its upload, and parts that may outlive both.
// A part is never dropped, nor the client called, with `mutex` held.
struct Channel {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<SharedBytes> queue;  // Null ends the upload.
  int live_parts = 0;
  bool abandoned = false;
  bool ended = false;

  template <typename Change>
  void Update(Change change) {
    const std::lock_guard lock(mutex);
    change();
    changed.notify_all();
  }
};

// Writes one object:
//   1. Append copies blocks into the part that is being filled. If the file never outgrows that
//      part, Finish sends it with one Put, and that is all.
//   2. Otherwise the first full part starts the uploader thread, which writes the marker (see
//      kUploadSuffix) and begins a multipart upload.
//   3. Append queues each full part on the Channel, and waits until the client has let go of it,
//      which bounds memory. The client sends the parts and retries each by itself.
//   4. Finish queues the last part and a null, and waits for the client to complete the upload.
//   5. The uploader removes the marker.
//
// If the upload fails, or the writer is destroyed unfinished, the uploader tries once to abort the
// upload and remove the marker. An upload can be started again only while it has taken no part.
class BucketWriter final : public FileWriter {
 public:
  BucketWriter(Bucket bucket, std::string key, uint64_t part_bytes, std::shared_ptr<PartPool> pool)
      : bucket_(std::move(bucket)),
        key_(std::move(key)),
        part_bytes_(part_bytes),
        pool_(std::move(pool)) {}

  ~BucketWriter() override {
    // Parts refer to the channel, so any that stayed in it would never be freed.
    std::deque<SharedBytes> unsent;
    channel_->Update([&] {
      channel_->abandoned = true;
      unsent.swap(channel_->queue);
    });
  }

  uint64_t Append(Bytes block) override {
    std::deque<std::shared_ptr<const bool>> sent;
    std::unique_lock lock(filling_mutex_);
    const uint64_t offset = size_;
    while (!block.empty()) {
      // Only now is it known that the full part is not the whole file.
      if (filled_ == part_bytes_) {
        // A block of many parts must not be copied all at once.
        if (sent.size() == kPartsInFlight) {
          AwaitRelease(*sent.front());
          sent.pop_front();
        }
        sent.push_back(SendPart());
      }
      const uint64_t count = std::min<uint64_t>(block.size(), part_bytes_ - filled_);
      Fill(block.first(count));
      block = block.subspan(count);
    }
    lock.unlock();
    for (const auto& released : sent) AwaitRelease(*released);
    return offset;
  }

  void Finish() override {
    if (!is_multipart_) {
      const SharedBytes body = TakeFilled(std::make_shared<bool>());
      return bucket_.Retry("write", key_, [&] { bucket_.client().Put(key_, body, std::nullopt); });
    }
    SendPart();
    channel_->Update([&] { channel_->queue.emplace_back(); });
    uploader_.Wait();
  }

 private:
  std::string MarkerKey() const { return key_ + std::string(kUploadSuffix); }

  void Fill(Bytes bytes) {
    if (filling_.size() < filled_ + bytes.size()) {
      // A file of one block needs no more memory than that.
      Buffer larger = pool_->Take(size_ == 0 ? bytes.size() : part_bytes_);
      std::copy_n(filling_.data(), filled_, larger.data());
      filling_ = std::move(larger);
    }
    std::memcpy(filling_.data() + filled_, bytes.data(), bytes.size());
    filled_ += bytes.size();
    size_ += bytes.size();
  }

  // `released` is set, under the channel's mutex, when the last holder of the result lets go.
  SharedBytes TakeFilled(std::shared_ptr<bool> released) {
    const auto buffer = std::make_shared<Buffer>(std::exchange(filling_, {}));
    channel_->Update([&] { ++channel_->live_parts; });
    return {new Bytes(buffer->data(), std::exchange(filled_, 0)),
            [buffer, released = std::move(released), pool = pool_,
             channel = channel_](const Bytes* bytes) {
              delete bytes;
              pool->Return(std::move(*buffer));
              channel->Update([&] {
                *released = true;
                --channel->live_parts;
              });
            }};
  }

  std::shared_ptr<const bool> SendPart() {
    if (!std::exchange(is_multipart_, true)) uploader_.Submit([this] { RunUpload(); });
    auto released = std::make_shared<bool>();
    SharedBytes part = TakeFilled(released);
    channel_->Update([&] { channel_->queue.push_back(std::move(part)); });
    return released;
  }

  void AwaitRelease(const bool& released) {
    std::unique_lock lock(channel_->mutex);
    WaitUntil(channel_->changed, lock, [&] { return released || channel_->ended; });
    if (!channel_->ended) return;
    lock.unlock();
    uploader_.Wait();
  }

  // The rest runs on the uploader's thread.

  void RunUpload() {
    try {
      const auto empty = std::make_shared<const Bytes>();
      bucket_.Retry("write", key_, [&] { bucket_.client().Put(MarkerKey(), empty, std::nullopt); });
      bucket_.Retry("write", key_, [&] { Upload(); });
    } catch (...) {
      channel_->Update([&] { channel_->ended = true; });
      TryToAbort();
      throw;
    }
    RemoveMarker();
  }

  void Upload() {
    try {
      bucket_.client().Upload(key_, part_bytes_, [this] { return NextPart(); });
    } catch (const RequestError& error) {
      // The client has already retried the answers that ask for it.
      if (!took_any_ && error.status() != 429 && error.status() < 500) throw;
      if (took_all_ && IsComplete()) return;
      // The parts are gone, so it cannot start again. Nor is a file missing if its upload is.
      const Error failure = bucket_.Explain("write", key_, error);
      throw Error(ErrorCode::kStorage, failure.what(), failure.error_number());
    }
  }

  SharedBytes NextPart() {
    std::unique_lock lock(channel_->mutex);
    channel_->changed.wait(lock, [&] { return channel_->abandoned || !channel_->queue.empty(); });
    if (channel_->abandoned) {
      // A service may keep a part that it is still storing when the upload is aborted.
      channel_->changed.wait_for(lock, kLongestDrain, [&] { return channel_->live_parts == 0; });
      Fail(ErrorCode::kCancelled, "the upload was abandoned");
    }
    SharedBytes part = std::move(channel_->queue.front());
    channel_->queue.pop_front();
    took_any_ = true;
    took_all_ = part == nullptr;
    return part;
  }

  // A request to complete the upload fails if it is sent again after its own success.
  bool IsComplete() const {
    bool complete = false;
    try {
      bucket_.Retry("write", key_, [&] { complete = bucket_.client().Head(key_).size == size_; });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
    return complete;
  }

  // Discards the parts of a failed upload. It tries only once, so as not to wait for a service that
  // has just failed; the marker then stays for a later clean-up.
  void TryToAbort() const {
    try {
      bucket_.client().AbortUploads(key_);
      bucket_.client().Delete(MarkerKey());
    } catch (const RequestError& error) {
      Log(LogLevel::kInfo, bucket_.Explain("abort the upload of", key_, error).what());
    }
  }

  // The file is complete by now, so a marker that cannot be removed, as with credentials that may
  // not delete, is only worth a warning.
  void RemoveMarker() const {
    try {
      bucket_.Retry("remove", MarkerKey(), [&] { bucket_.client().Delete(MarkerKey()); });
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage) Log(LogLevel::kWarning, error.what());
    }
  }

  const Bucket bucket_;
  const std::string key_;
  const uint64_t part_bytes_;
  const std::shared_ptr<PartPool> pool_;
  const std::shared_ptr<Channel> channel_ = std::make_shared<Channel>();

  std::mutex filling_mutex_;
  Buffer filling_;
  uint64_t filled_ = 0;
  uint64_t size_ = 0;
  bool is_multipart_ = false;

  bool took_any_ = false;
  bool took_all_ = false;
  ThreadPool uploader_{1};  // Last, so that its thread stops before anything else is destroyed.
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
