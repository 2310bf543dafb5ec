#include "together/piece_cache.h"

#include <algorithm>
#include <cstring>

#include "array/codec.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace shardkeep {
namespace {

// Enough for five of a bucket's usual reads. The storage's client holds as much again of those.
constexpr uint64_t kLeastCacheBytes = 42 * kMiB;
// Larger pieces use the same few buffers in turn, since fresh memory costs more than filling it.
constexpr uint64_t kMinPooledBytes = kMiB;
// After this long without progress, the owner asks a reader that is behind whether it still reads.
constexpr double kAskAfterSeconds = 0.25;
// A request waits this long for its piece. It is then repeated, which shows that both sides live.
constexpr std::chrono::milliseconds kTakeWait{200};

}  // namespace

// Counts against the cache until the last reader has let go of it.
class PieceCache::Memory final : public FileReader {
 public:
  // Under the cache's mutex.
  Memory(PieceCache& cache, const FileRange& range) : cache_(cache), cost_(cache.CostOf(range)) {
    cache.used_bytes_ += cost_;
    if (cost_ < kMinPooledBytes || cache.idle_.empty()) {
      buffer_ = Buffer(cost_);
    } else {
      buffer_ = std::move(cache.idle_.back());
      cache.idle_.pop_back();
    }
  }

  ~Memory() override {
    const Lock lock(cache_.mutex_);
    if (cost_ >= kMinPooledBytes) cache_.idle_.push_back(std::move(buffer_));
    cache_.used_bytes_ -= cost_;
    cache_.changed_.notify_all();
  }

  std::byte* data() const { return buffer_.data(); }

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    for (const MutableBytes part : parts) {
      std::memcpy(part.data(), data() + offset, part.size());
      offset += part.size();
    }
  }

 private:
  PieceCache& cache_;
  uint64_t cost_;
  Buffer buffer_;
};

PieceCache::PieceCache(std::vector<Owned> pieces, Options options)
    : options_(std::move(options)), loaders_(options_.reads_at_once) {
  entries_.reserve(pieces.size());
  size_t takings = 0;
  for (Owned& piece : pieces) {
    takings += piece.readers.size();
    largest_bytes_ = std::max(largest_bytes_, piece.range.size);
    by_start_[{piece.range.file, piece.range.offset}] = entries_.size();
    entries_.push_back({std::move(piece)});
  }
  // A piece serves all its readers, so that share of the usual requests brings bytes as fast as
  // reading alone would. One more piece is on its way to the readers meanwhile.
  const uint64_t held = options_.reads_at_once * pieces.size() / std::max<size_t>(takings, 1) + 1;
  capacity_bytes_ = std::max(kLeastCacheBytes, held * CostOf({.size = largest_bytes_}));
  dispatcher_.Submit([this] { Dispatch(); });
}

uint64_t PieceCache::CostOf(const FileRange& range) const {
  const uint64_t own = RoundUp(range.size + kCrcBytes, kPageBytes);
  return own < kMinPooledBytes ? own : RoundUp(largest_bytes_ + kCrcBytes, kPageBytes);
}

void PieceCache::Dispatch() {
  Lock lock(mutex_);
  for (Entry& entry : entries_) {
    WaitForReaders(lock, [&] {
      return entry.readers.empty() || used_bytes_ + CostOf(entry.range) <= capacity_bytes_;
    });
    if (entry.readers.empty()) continue;
    entry.memory = std::make_shared<Memory>(*this, entry.range);
    loaders_.Submit([this, &entry] { Load(entry); });
  }
  WaitForReaders(lock, [&] { return used_bytes_ == 0; });
}

void PieceCache::WaitForReaders(Lock& lock, const std::function<bool()>& is_enough) {
  for (Stopwatch since_asking; !changed_.wait_for(lock, kInterruptPeriod, is_enough);) {
    CheckInterrupt();
    while (oldest_ < entries_.size() && entries_[oldest_].readers.empty()) ++oldest_;
    if (oldest_ == entries_.size() || !entries_[oldest_].is_ready) continue;
    const std::vector<int> late = entries_[oldest_].readers;
    if (since_progress_.Seconds() > options_.longest_stall_s) {
      LeaveBehind(late);
    } else if (std::min(since_progress_.Seconds(), since_asking.Seconds()) > kAskAfterSeconds) {
      lock.unlock();
      const bool is_reading = options_.is_reading(late[0]);
      lock.lock();
      is_reading ? void(since_asking = {}) : LeaveBehind({late[0]});
    }
  }
}

void PieceCache::LeaveBehind(const std::vector<int>& ranks) {
  const std::set<int> left(ranks.begin(), ranks.end());
  for (size_t i = oldest_; i < entries_.size(); ++i) {
    std::erase_if(entries_[i].readers, [&](int rank) { return left.contains(rank); });
    FreeIfTaken(entries_[i]);
  }
  changed_.notify_all();
}

void PieceCache::Load(Entry& entry) {
  bool is_read = true;
  try {
    const MutableBytes bytes(entry.memory->data(), entry.range.size);
    options_.read(entry.range, bytes);
    const uint32_t crc = Crc32c(bytes);
    std::memcpy(bytes.data() + bytes.size(), &crc, kCrcBytes);
  } catch (const std::exception&) {
    is_read = false;  // Each reader then meets the failure itself, and can say what it concerns.
  }
  const Lock lock(mutex_);
  if (!is_read) entry.readers.clear();
  entry.is_ready = true;
  since_progress_ = {};
  FreeIfTaken(entry);
  changed_.notify_all();
}

void PieceCache::FreeIfTaken(Entry& entry) {
  if (entry.is_ready && entry.readers.empty()) entry.memory.reset();
}

OfferedFile PieceCache::Take(uint32_t file, uint64_t offset, int rank) {
  const auto found = by_start_.find({file, offset});
  if (found == by_start_.end()) Fail(ErrorCode::kNotFound, "there is no such piece");
  Entry& entry = entries_[found->second];
  const auto is_awaited = [&] { return std::ranges::count(entry.readers, rank) > 0; };
  Lock lock(mutex_);
  if (!changed_.wait_for(lock, kTakeWait, [&] { return entry.is_ready || !is_awaited(); })) {
    return {};
  }
  if (std::erase(entry.readers, rank) == 0) Fail(ErrorCode::kNotFound, "the piece is not held");
  OfferedFile offer{entry.range.size + kCrcBytes, entry.memory};
  since_progress_ = {};
  FreeIfTaken(entry);
  return offer;
}

}  // namespace shardkeep
