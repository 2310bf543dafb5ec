#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "checkpoint/save/plan.h"

namespace shardkeep {

// Writes one process's data files. Capturing copies each block into a ring of staging memory and
// checksums it while it is in cache; other threads compress and write it, and so free its place.
class DataWriter {
 public:
  // `leaves` and `plan` outlive the writer. `paths` name the plan's files below `directory`.
  DataWriter(const std::vector<Leaf>& leaves, const WritePlan& plan, const MemoryPlan& memory,
             Location directory, std::vector<std::string> paths);

  // Captures the next blocks, up to `end_block`. It waits only for room in the ring, and does not
  // touch `sources` once it has returned.
  void Capture(size_t end_block, const Sources& sources);

  // Waits until the contents of every file are durable, and returns the files.
  std::vector<DataFile> Finish();

  // After Finish: where each chunk of the block is.
  const std::vector<ChunkRef>& ChunksOf(size_t block) const { return slots_[block].chunks; }

 private:
  struct Slot {
    uint64_t offset = 0;   // In the ring.
    size_t waits_for = 0;  // This many blocks must be written before its place is free.
    bool written = false;
    std::vector<ChunkRef> chunks;
  };
  struct File {
    std::mutex mutex;
    std::unique_ptr<FileWriter> writer;
    size_t blocks_written = 0;
    uint64_t size = 0;
  };

  uint64_t LayOutRing(uint64_t max_bytes);
  MutableBytes StagedBytes(size_t block) const;
  void Gather(size_t block, const Sources& sources);
  Bytes Compress(size_t block, Buffer& space);
  void Write(size_t block);
  // Returns the file's writer if that was its last block.
  std::unique_ptr<FileWriter> Append(size_t block, Bytes bytes);
  void Release(size_t block, Buffer space);

  const std::vector<Leaf>& leaves_;
  const WritePlan& plan_;
  Location directory_;
  std::vector<std::string> paths_;
  bool compressed_;
  bool stages_all_;
  std::vector<Slot> slots_;
  std::vector<File> files_;
  ReusedBuffer ring_;
  size_t captured_ = 0;

  std::mutex mutex_;
  std::condition_variable progressed_;
  size_t written_ = 0;  // All blocks before this one are written.
  bool failed_ = false;
  std::vector<Buffer> idle_spaces_;

  ThreadPool writers_;  // Last, so that its threads stop before anything else is destroyed.
};

}  // namespace shardkeep
