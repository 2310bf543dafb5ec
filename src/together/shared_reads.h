// A load in which each byte leaves the storage once. The loader says beforehand which ranges it
// will read, and then reads through Open as it would through the store. Each range that several
// processes want comes from its owner (see share_plan.h); if that fails, it comes from the storage.

#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <semaphore>
#include <string>
#include <vector>

#include "together/meeting.h"
#include "together/piece_cache.h"
#include "tree/contents.h"

namespace shardkeep {

class SharedReads {
 public:
  // `wants` are in the order in which they will be read. `checkpoint` outlives this object.
  SharedReads(Invitation& invitation, const Checkpoint& checkpoint,
              const std::vector<FileRange>& wants);
  ~SharedReads();
  SharedReads(const SharedReads&) = delete;
  SharedReads& operator=(const SharedReads&) = delete;

  // For one thread. The reader must not outlive this object.
  std::unique_ptr<FileReader> Open(uint32_t file);

  // After the last read: stays until the others have what they want from this process. Without
  // it, they read the rest from the storage.
  void Finish();

 private:
  class Reader;

  std::vector<PieceCache::Owned> OwnPieces(const std::vector<FileRange>& wants) const;
  OfferedFile Offer(const std::string& name);
  bool IsReading(int rank);
  std::unique_ptr<FileReader> OpenStored(uint32_t file) const;
  void ReadStored(FileReader& file, uint64_t offset, std::span<const MutableBytes> parts);
  bool TryToTake(const SharedPiece& piece, std::vector<MutableBytes> parts);

  const Checkpoint& checkpoint_;
  const int rank_;
  std::counting_semaphore<> free_reads_;  // Of the storage.
  std::atomic<bool> is_reading_ = true;
  std::atomic<uint64_t> missed_bytes_ = 0;  // That a silent peer was to pass on.
  std::mutex mutex_;
  std::condition_variable has_cache_;
  std::unique_ptr<PieceCache> cache_;
  std::unique_ptr<Meeting> meeting_;
};

}  // namespace shardkeep
