// Moves the bytes of a save from the caller's arrays to the store, as a WritePlan lays them out.
// Save calls Capture until every block has been copied, after which the arrays may change, and then
// Finish, possibly on another thread.

#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "record/own_files.h"
#include "save/extension.h"
#include "save/mirror.h"
#include "save/plan/plan.h"

namespace shardkeep {

// Writes one process's data files. Capturing copies each block into a ring of staging memory and
// checksums it while it is in cache; other threads compress and write it, and so free its place.
class DataWriter {
 public:
  // Enough to hold all of `plan` at once, or as much as `memory` allows.
  static uint64_t RingBytes(const WritePlan& plan, const MemoryPlan& memory);

  // `leaves`, `plan`, `extension`, `meter` and any `mirror` outlive the writer. Until it is
  // complete, the plan may grow between calls of Capture. The ring has room for any one block.
  DataWriter(const std::vector<Leaf>& leaves, const WritePlan& plan, const MemoryPlan& memory,
             uint64_t ring_bytes, OwnFiles own, SaveExtension& extension, ProgressMeter& meter,
             SaveMirror* mirror);

  // Captures the next blocks, up to `end_block`. It waits only for room in the ring, and does not
  // touch `sources` once it has returned.
  void Capture(size_t end_block, const Sources& sources);

  // Waits until the contents of every file are durable, and returns the files. One that has no
  // block is not written. kCancelled if `is_cancelled` is set while blocks are left.
  std::vector<DataFile> Finish(const std::atomic<bool>& is_cancelled);

  // After Finish: where each chunk of the block is.
  const std::vector<ChunkRef>& ChunksOf(size_t block) const { return slots_[block].chunks; }

 private:
  struct File {
    std::string path;
    std::mutex mutex;
    PlannedFile planned;
    std::unique_ptr<FileWriter> writer;
    size_t blocks_written = 0;
    uint64_t size = 0;
  };
  struct Slot {
    const Block* block = nullptr;
    File* file = nullptr;
    uint64_t offset = 0;   // In the ring.
    size_t waits_for = 0;  // This many blocks must be written before its place is free.
    bool written = false;
    std::vector<ChunkRef> chunks;
  };

  void FollowFiles();
  void LayOutRing();
  MutableBytes StagedBytes(const Slot& slot) const;
  void Gather(Slot& slot, const Sources& sources);
  Bytes Compress(Slot& slot, Buffer& space);
  void Submit(std::function<void()> task);
  void Write(Slot& slot);
  void Open(File& file);
  // Returns the file's writer if that was its last block.
  std::unique_ptr<FileWriter> Append(Slot& slot, Bytes bytes);
  void Release(Slot& slot, Buffer space);

  const std::vector<Leaf>& leaves_;
  const WritePlan& plan_;  // The writing threads touch only its blocks, through the slots.
  OwnFiles own_;
  SaveExtension& extension_;
  ProgressMeter& meter_;
  SaveMirror* mirror_;
  bool compressed_;
  bool stages_all_;
  std::deque<File> files_;
  uint64_t ring_bytes_;
  ReusedBuffer ring_;
  uint64_t position_ = 0;  // In the ring, after the last slot.
  size_t lap_start_ = 0;   // The first block of this lap.
  size_t oldest_ = 0;      // The first block whose place has not been taken again.
  size_t captured_ = 0;
  bool writes_wait_ = false;  // Until the last block has been captured.

  std::mutex mutex_;
  std::condition_variable progressed_;
  std::deque<Slot> slots_;  // It grows under the mutex.
  size_t written_ = 0;      // All blocks before this one are written.
  size_t stored_ = 0;       // How many are written, and their file finished if they were its last.
  bool failed_ = false;
  std::vector<Buffer> idle_spaces_;

  ThreadPool writers_;  // Last, so that its threads stop before anything else is destroyed.
};

}  // namespace shardkeep
