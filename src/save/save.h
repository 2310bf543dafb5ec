// One process's part in one save. Every process of the group goes through the same three stages:
//
//   Save save(location, input, options, group);  // Agree on the tree, and claim the destination.
//   save.Capture(sources);                       // Copy the arrays, at once or in parts.
//   save.Finish();                               // On any thread: sync, and commit.
//
// save.cc has the protocol, step by step. A save that throws, or is destroyed unfinished, tells the
// other processes and removes its files.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/forks.h"
#include "base/progress.h"
#include "commit/pending.h"
#include "group/group.h"
#include "save/data_writer.h"
#include "save/destination.h"
#include "save/extension.h"
#include "save/incremental/base_step.h"
#include "save/mirror.h"
#include "save/plan/transfer_plan.h"
#include "tree/contents.h"

namespace shardkeep {

class Increment;

struct SaveOptions {
  bool overwrite = false;
  Compression compression = Compression::kNone;
  // The most memory to use beyond the caller's arrays, with transfers from devices counted in.
  std::optional<uint64_t> memory_limit;
  // Capturing does not wait for the store, unless `memory_limit` makes it.
  bool background = false;
  // False if each process has a folder of its own, and the checkpoint is their union.
  bool shared = true;
  std::string overwrite_option = "overwrite";  // See Commit::Options.
  // Counts what this process has written. Each save with these options starts it again.
  std::shared_ptr<ProgressMeter> meter;
};

struct SaveInput {
  // Each array needs only its dtype, shape, form, key_impl and sharding. No files, id or times.
  Contents contents;
  Placements placements;  // May be empty, for none.
  // With several processes: all of every array that has no placement, to check that they agree.
  Sources host_arrays;
  // Makes the save incremental.
  std::optional<BaseStep> base;
  std::shared_ptr<SaveExtension> extension = std::make_shared<SaveExtension>();
  std::shared_ptr<SaveMirror> mirror;  // May be null.
};

class Save {
 public:
  Save(Location location, SaveInput input, const SaveOptions& options, Group group = {});
  ~Save();
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;

  const Location& location() const { return location_; }
  const std::string& id() const { return contents_.id; }
  uint64_t staging_bytes() const { return std::min(plan_.bytes, memory_.staging_bytes); }
  SaveExtension& extension() { return *extension_; }

  // For arrays that must be read from a file: what to read and capture in turn.
  std::vector<Window> Windows(uint64_t window_bytes) const;
  // For arrays whose placement has a residence: what to fetch and capture in turn.
  const TransferPlan& transfers() const { return transfers_.value(); }

  // Captures the next blocks, up to `end_block`. `sources` cover them, and are not touched after
  // the call.
  void Capture(size_t end_block, const Sources& sources);
  // `sources` cover all that this process holds.
  void Capture(const Sources& sources) { Capture(plan_.blocks.size(), sources); }

  // On process 0, before Finish.
  void set_run_notes(std::string json) { contents_.run_notes = std::move(json); }

  // The checkpoint is durable on return, on every process.
  SaveStats Finish();

  // After an incremental save has finished: the base for the next.
  BaseStep AsBase() const { return {location_, contents_.id, true, base_.value().can_link}; }

  // These two are for any thread. Once `is_cancelled` is set, Finish fails with kCancelled, unless
  // this process's data is written by then. So the processes never differ on whether it committed.
  const std::shared_ptr<ProgressMeter>& meter() const { return options_.meter; }
  const std::shared_ptr<std::atomic<bool>>& is_cancelled() const { return is_cancelled_; }

  // Gives up, with a reason for the other processes. Does nothing after a failure or Finish.
  void Abort(const std::string& reason) noexcept;

 private:
  // How far the save has come, which decides what Abort may remove.
  enum class Phase : uint8_t {
    kAgreeing,   // This process has written no data.
    kWriting,    // Its files are its own to remove.
    kIndexSent,  // Process 0 has its index, and may have committed a record that needs its files.
    kOver,       // Committed, or given up.
  };

  void Plan(Placements& placements);
  Claim AgreeAndClaim(const SaveInput& input);
  void Join(const Claim& claim);
  void StartWriting();
  void FinishData();
  std::string MakeOwnIndex();
  void Publish(const std::vector<std::string>& indexes);

  template <typename Stage>
  void OrAbort(Stage stage);
  bool is_only_mirrored() const { return mirror_ && mirror_->is_only_place(); }
  const WritePlan& plan_to_write() const;
  std::vector<std::string> OwnPaths() const;

  Origin origin_;
  Stopwatch stopwatch_;
  Location location_;
  SaveOptions options_;
  Group group_;
  Contents contents_;
  std::optional<BaseStep> base_;
  std::shared_ptr<SaveExtension> extension_;
  std::shared_ptr<SaveMirror> mirror_;
  std::vector<DataFile> own_files_;  // For the mirror.
  Phase phase_ = Phase::kAgreeing;
  SaveStats stats_;
  std::shared_ptr<std::atomic<bool>> is_cancelled_ = std::make_shared<std::atomic<bool>>();

  // From Plan.
  MemoryPlan memory_;
  WritePlan plan_;  // For a full save.
  std::optional<TransferPlan> transfers_;
  std::unique_ptr<Destination> destination_;

  // From StartWriting.
  std::unique_ptr<Increment> increment_;  // Null for a full save.
  std::unique_ptr<DataWriter> writer_;
};

// Finishes a save that has captured everything on a thread of its own, and then runs `after_commit`
// there, if it is set.
std::shared_ptr<PendingSave> FinishInBackground(std::shared_ptr<Save> save,
                                                std::function<void()> after_commit = nullptr);

}  // namespace shardkeep
