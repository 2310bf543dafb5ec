// Writes this process's share of one local step, as the mirror of a Save. A failure of the local
// folder never reaches the save: it is kept for Seal, which the tier's own thread calls.

#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "formats/orbax/index/index_files.h"
#include "save/mirror.h"
#include "tier/local_folder.h"

namespace shardkeep {

class StepWriter final : public SaveMirror, public std::enable_shared_from_this<StepWriter> {
 public:
  StepWriter(LocalFolder folder, int64_t step, int rank, bool is_only_place);

  int64_t step() const { return step_; }
  Location location() const { return folder_.StepAt(step_); }

  bool is_only_place() const override { return is_only_place_; }
  std::unique_ptr<FileWriter> Open(const std::string& path, uint64_t expected_bytes,
                                   std::unique_ptr<FileWriter> first) override;
  void NoteCommitted(const Location& saved, const Contents& contents,
                     std::vector<DataFile> own_files) override;
  void NoteFailed(const std::string& reason) override;

  // For the mirror of a durable save, which may take long: stops writing and lets go of the files,
  // unless that save has committed. Seal then throws kCancelled.
  void GiveUpIfUncommitted();

  // How long the step has kept the tier busy. Waiting for a durable save does not count.
  double SecondsBusy();

  // Waits for the save, puts the share's other files in place, and returns its id and its files.
  // kCancelled if the step is not wanted any more, and any other Error if it could not be written.
  Share Seal();

 private:
  class Tee;
  struct File {
    std::shared_ptr<FileWriter> writer;  // Null once it is finished, or after a failure.
    std::vector<Extent> extents;
  };

  template <typename Action>
  void Use(const std::string& path, Action action);
  void Stop(Error why);
  bool End();
  ShareFile Adopt(const DataFile& file) const;

  const LocalFolder folder_;
  const int64_t step_;
  const int rank_;
  const bool is_only_place_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, File> files_;
  std::optional<Error> failure_;
  bool has_ended_ = false;  // The save has, or nobody waits for it any more.
  Stopwatch busy_;

  // From NoteCommitted.
  Location saved_;
  std::string id_;
  std::vector<DataFile> own_files_;
  std::optional<IndexFiles> index_;  // On process 0.
};

}  // namespace shardkeep
