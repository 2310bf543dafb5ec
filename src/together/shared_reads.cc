#include "together/shared_reads.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <utility>

#include "array/codec.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/hash128.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"

namespace shardkeep {
namespace {

// What a process offers for as long as it is reading.
constexpr const char* kReadingName = "reading";
// An owner waits for a reader that lives this many times the patience, since that reader may itself
// be waiting for a silent process.
constexpr double kLongestStall = 3;
// Such a read in the middle of a piece is out of turn, as that of the index at a long chunk's end.
constexpr uint64_t kLargestPeekBytes = 64 * kKiB;

// The same on processes that have opened the same files of the same save.
std::string SharingKeyOf(const Checkpoint& checkpoint) {
  ByteWriter out;
  out.String(checkpoint.id);
  if (checkpoint.id.empty()) {
    out.String(checkpoint.directory.Url());
    out.String(checkpoint.version.marks.value_or(""));
  }
  for (const DataFile& file : checkpoint.files) {
    out.String(file.path);
    out.Varint(file.size);
  }
  const Hash128 hash = HashOf(AsBytes(out.view()));
  return fmt::format("{:x}-{:x}", hash.high, hash.low);
}

}  // namespace

class SharedReads::Reader final : public FileReader {
 public:
  Reader(SharedReads& reads, uint32_t file) : reads_(reads), file_(file) {}

  void Read(uint64_t offset, std::span<const MutableBytes> parts) override {
    const SharePlan& plan = reads_.meeting_->plan();
    const uint64_t end = offset + TotalSize(parts);
    from_peers_.clear();
    size_t next = plan.FirstFrom(file_, offset);
    for (uint64_t at = offset; at < end;) {
      const bool has_next = next < plan.pieces.size() && plan.pieces[next].file == file_;
      const SharedPiece* piece = has_next ? &plan.pieces[next] : nullptr;
      const bool is_shared = has_next && piece->offset <= at;
      const uint64_t stop =
          !has_next ? end : std::min(end, is_shared ? piece->end() : piece->offset);
      const std::vector<MutableBytes> slice = SliceOf(parts, at - offset, stop - at);
      if (!is_shared || !TryPiece(*piece, {file_, at, stop - at}, slice)) {
        if (!stored_) stored_ = reads_.OpenStored(file_);
        reads_.ReadStored(*stored_, at, slice);
      } else if (piece->owner != reads_.rank_) {
        from_peers_.push_back({file_, at, stop - at});
      }
      if (is_shared) ++next;
      at = stop;
    }
  }

  ReadSource SourceOf(uint64_t offset) const override {
    const auto holds = [&](const FileRange& range) {
      return range.offset <= offset && offset < range.end();
    };
    if (std::ranges::any_of(from_peers_, holds)) return ReadSource::kPeer;
    return stored_ ? stored_->SourceOf(offset) : ReadSource::kStorage;
  }

 private:
  // An owner hands a piece over once and whole, so one that is read in parts is kept here.
  bool TryPiece(const SharedPiece& piece, const FileRange& wanted,
                const std::vector<MutableBytes>& slice) {
    if (wanted.size == piece.size) return reads_.TryToTake(piece, slice);
    if (held_ != &piece) {
      if (wanted.offset != piece.offset && wanted.size <= kLargestPeekBytes) return false;
      held_ = nullptr;
      if (!reads_.TryToTake(piece, {space_.Reserve(piece.size)})) return false;
      held_ = &piece;
    }
    const std::byte* from = space_.data() + (wanted.offset - piece.offset);
    for (const MutableBytes part : slice) {
      std::memcpy(part.data(), from, part.size());
      from += part.size();
    }
    return true;
  }

  SharedReads& reads_;
  uint32_t file_;
  std::unique_ptr<FileReader> stored_;
  const SharedPiece* held_ = nullptr;
  Buffer space_;
  std::vector<FileRange> from_peers_;  // Of the last Read.
};

SharedReads::SharedReads(Invitation& invitation, const Checkpoint& checkpoint,
                         const std::vector<FileRange>& wants)
    : checkpoint_(checkpoint),
      rank_(invitation.group.rank()),
      free_reads_(checkpoint.directory.store->traits().parallelism),
      meeting_(std::make_unique<Meeting>(invitation, SharingKeyOf(checkpoint), wants,
                                         [this](const std::string& name) { return Offer(name); })) {
  PieceCache::Options options{.read =
                                  [this](const FileRange& range, MutableBytes out) {
                                    ReadStored(*OpenStored(range.file), range.offset, {&out, 1});
                                  },
                              .reads_at_once = checkpoint.directory.store->traits().parallelism,
                              .is_reading = [this](int rank) { return IsReading(rank); },
                              .longest_stall_s = kLongestStall * invitation.network->patience_s()};
  const std::lock_guard lock(mutex_);
  cache_ = std::make_unique<PieceCache>(OwnPieces(wants), std::move(options));
  has_cache_.notify_all();
}

// The listener's threads use the cache, and the cache's threads use the meeting's peers.
SharedReads::~SharedReads() {
  meeting_->StopListening();
  cache_.reset();
}

std::vector<PieceCache::Owned> SharedReads::OwnPieces(const std::vector<FileRange>& wants) const {
  const SharePlan& plan = meeting_->plan();
  std::vector<PieceCache::Owned> own;
  std::vector<bool> is_listed(plan.pieces.size());
  for (const FileRange& range : wants) {
    for (size_t i = plan.FirstFrom(range.file, range.offset); i < plan.pieces.size(); ++i) {
      const SharedPiece& piece = plan.pieces[i];
      if (piece.file != range.file || piece.offset >= range.end()) break;
      if (piece.owner != rank_ || is_listed[i]) continue;
      is_listed[i] = true;
      own.push_back({piece, plan.reader_sets.at(piece.readers)});
    }
  }
  return own;
}

OfferedFile SharedReads::Offer(const std::string& name) {
  if (name == kReadingName && is_reading_) return OfferText(std::make_shared<std::string>());
  uint32_t file = 0;
  uint64_t offset = 0;
  int rank = 0;
  if (std::sscanf(name.c_str(), "piece/%9" SCNu32 "/%19" SCNu64 "/%9d", &file, &offset, &rank) !=
      3) {
    Fail(ErrorCode::kNotFound, "there is no such piece");
  }
  std::unique_lock lock(mutex_);
  if (!has_cache_.wait_for(lock, kInterruptPeriod, [&] { return cache_ != nullptr; })) return {};
  lock.unlock();
  return cache_->Take(file, offset, rank);
}

bool SharedReads::IsReading(int rank) {
  if (rank == rank_) return is_reading_;
  try {
    meeting_->peers().Get(meeting_->plan().addresses.at(rank), kReadingName);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return false;
  }
}

std::unique_ptr<FileReader> SharedReads::OpenStored(uint32_t file) const {
  const Location location = checkpoint_.directory / checkpoint_.files.at(file).path;
  return location.store->OpenReader(location.path);
}

void SharedReads::ReadStored(FileReader& file, uint64_t offset,
                             std::span<const MutableBytes> parts) {
  const Permit permit(free_reads_);
  file.Read(offset, parts);
}

bool SharedReads::TryToTake(const SharedPiece& piece, std::vector<MutableBytes> parts) {
  try {
    if (piece.owner == rank_) {
      OfferedFile own;
      for (; !own.reader; CheckInterrupt()) own = cache_->Take(piece.file, piece.offset, rank_);
      own.reader->Read(0, parts);
      return true;
    }
    uint32_t sent = 0;
    parts.push_back(std::as_writable_bytes(std::span(&sent, 1)));
    meeting_->peers().Read(meeting_->plan().addresses.at(piece.owner),
                           fmt::format("piece/{}/{}/{}", piece.file, piece.offset, rank_), 0,
                           parts);
    parts.pop_back();
    // Not every format has checksums of its own, and TCP's are weak.
    uint32_t crc = 0;
    for (const MutableBytes part : parts) crc = Crc32c(part, crc);
    return crc == sent;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    if (error.code() == ErrorCode::kPeer) missed_bytes_ += piece.size;
    return false;
  }
}

std::unique_ptr<FileReader> SharedReads::Open(uint32_t file) {
  if (meeting_->plan().pieces.empty()) return OpenStored(file);
  return std::make_unique<Reader>(*this, file);
}

void SharedReads::Finish() {
  is_reading_ = false;
  cache_->Drain();
  meeting_->Linger();
  if (missed_bytes_ == 0) return;
  Log(LogLevel::kWarning,
      fmt::format("read {} of {} from the storage that a peer was to pass on: {}",
                  HumanBytes(missed_bytes_), checkpoint_.location.Shown(),
                  meeting_->peers().first_failure()));
}

}  // namespace shardkeep
