#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "commit/commit.h"
#include "group/group.h"
#include "record/writer_id.h"
#include "save/attachments.h"
#include "save/data_writer.h"
#include "save/incremental/base_step.h"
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
};

struct SaveInput {
  // Each array needs only its dtype, shape, form, key_impl and sharding. No files, id or times.
  Contents contents;
  // For each leaf, or empty for none. Null means that every process has the whole array.
  std::vector<std::shared_ptr<const Placement>> placements;
  // With several processes: all of every array that has no placement, to check that they agree.
  Sources host_arrays;
  // Makes the save incremental.
  std::optional<BaseStep> base;
  // As in Orbax, what is on the host is taken from process 0, whatever the others have.
  bool first_process_rules = false;
  // The destination may hold files that are no checkpoint. They stay.
  bool among_others = false;
};

struct SaveStats {
  uint64_t bytes = 0;         // Of the data files that this process wrote.
  uint64_t reused_bytes = 0;  // Of its chunks that are shared with the base instead.
  double pause_s = 0;         // Until everything was captured.
  double duration_s = 0;      // Until the commit.
};

// One process's part in one save. Every process of the group goes through the same three stages:
//
//   Save save(destination, input, options, group);  // Agree, and claim the destination.
//   save.Capture(...);                              // Copy the arrays, at once or in parts.
//   save.Finish();                                  // On any thread: sync, and commit.
//
// A save that throws, or is destroyed unfinished, tells the other processes and removes its files.
class Save {
 public:
  Save(Location destination, SaveInput input, const SaveOptions& options, Group group = {});
  ~Save();
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;

  const Location& destination() const { return destination_; }
  uint64_t staging_bytes() const { return std::min(plan_.bytes, memory_.staging_bytes); }

  // For arrays that must be read from a file: what to read and capture in turn.
  std::vector<Window> Windows(uint64_t window_bytes) const;
  // For arrays whose placement has a residence: what to fetch and capture in turn.
  const TransferPlan& transfers() const { return transfers_.value(); }

  // Captures the next blocks, up to `end_block`. `sources` cover them, and are not touched after
  // the call.
  void Capture(size_t end_block, const Sources& sources);
  // `sources` cover all that this process holds.
  void Capture(const Sources& sources);

  // For the custom items among the input's styles. Finish waits for their writers.
  Attachments& attachments() { return *attachments_; }

  // The checkpoint is durable on return, on every process.
  SaveStats Finish();

  // After an incremental save has finished: the base for the next.
  BaseStep AsBase() const { return {destination_, contents_.id, true, base_.value().can_link}; }

  // Gives up, with a reason for the other processes. Does nothing after a failure or Finish.
  void Abort(const std::string& reason) noexcept;

 private:
  void Begin(const SaveInput& input);
  bool NeedsProbe() const { return options_.shared && group_.size() > 1; }
  std::string Claim(bool among_others);
  void Join(const std::string& directory_name);
  OwnFiles own_files() const { return {directory_, contents_.id, group_.rank()}; }
  const WritePlan& plan_to_write() const;
  void StartWriter();
  void StartIncrement();
  void OpenAttachments();
  void FinishData();
  void FinishAttachments();
  std::string WriteOwnPart();
  std::vector<std::string> OwnPaths() const;
  template <typename Stage>
  void Run(Stage stage);

  Stopwatch stopwatch_;
  Location destination_;
  SaveOptions options_;
  Group group_;
  MemoryPlan memory_;
  Contents contents_;
  WritePlan plan_;  // For a full save.
  std::optional<TransferPlan> transfers_;
  std::optional<BaseStep> base_;
  std::optional<WriterId> id_;      // Process 0's.
  std::unique_ptr<Commit> commit_;  // Process 0's, and that of each private folder.
  Location directory_;
  std::set<std::string> data_folders_;  // Relative to `directory_`.
  std::unique_ptr<Increment> increment_;
  std::unique_ptr<Attachments> attachments_;  // Null if there are none.
  std::unique_ptr<DataWriter> writer_;
  bool part_sent_ = false;
  bool over_ = false;
  SaveStats stats_;
};

}  // namespace shardkeep
