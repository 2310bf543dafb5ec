// The core of the checkpoint manager, which looks after a run: a folder with one checkpoint for
// each saved step. A training loop calls Resume once, Check at every step, StartSave when that says
// a save is due, and Close at the end.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/forks.h"
#include "base/thread_pool.h"
#include "commit/pending.h"
#include "group/group.h"
#include "run/resume.h"
#include "run/run_directory.h"
#include "run/step_remover.h"
#include "run/trigger.h"
#include "save/save.h"

namespace shardkeep {

// The one place where code outside the engine changes how a manager treats its folder; see
// orbax_extras/. The class itself is what an ordinary manager does.
class RunExtension {
 public:
  virtual ~RunExtension() = default;

  // On every process, before anything is touched. Throws kInvalid for settings that cannot work.
  virtual void Check() const {}
  // On process 0, as a writing manager opens the run. `metadata` is as in ManagerOptions.
  virtual void Prepare(RunDirectory& run, const std::string& metadata) const;
  // On process 0: takes away a step that is no longer wanted.
  virtual void Remove(const Location& step) const;
};

struct ManagerOptions {
  // A step is due when its number reaches or passes a multiple of this.
  std::optional<int64_t> every_steps;
  TriggerOptions trigger;
  Retention retention;
  StepNaming naming;
  std::string metadata;  // JSON for the run itself; empty leaves what is there.
  bool read_only = false;
  bool shared = true;        // As for its saves: false if each process has a folder of its own.
  bool incremental = false;  // Each save shares what has not changed with the step before it.
  std::shared_ptr<const RunExtension> extension = std::make_shared<RunExtension>();
};

// Decides when a training run saves, what it keeps, and where it resumes.
//
// Process 0 alone lists and deletes. Methods marked "collective" are called by every process of
// the group, in the same order. A save runs in the background, one at a time; any later call throws
// its failure, once, and most wait for it first. Not thread-safe.
//
// A forked child can read through the manager that it inherits, and close it. It can write only if
// the group is one process, and its first such call, or Wait, throws if a save was under way.
class Manager {
 public:
  // Collective.
  Manager(const Location& directory, const ManagerOptions& options, Group group = {});
  ~Manager() { Release(); }
  Manager(const Manager&) = delete;
  Manager& operator=(const Manager&) = delete;

  // Collective, and called for every step: whether to go on with StartSave. Unless a signal or the
  // period has set off an agreement, it touches no storage and waits for nobody.
  // kExists for a step at or below the latest. After a notice of preemption every step is due as
  // kPreempted, until Wait has seen one of them succeed. An agreement that has failed is thrown
  // once, by a call at which nothing is due, and is tried again.
  Due Check(int64_t step, bool force);

  // In place of Check, for a caller with a schedule of its own: whether a notice of preemption has
  // come. It is true once, at the same call on every process.
  bool TakeNotice();

  // Begins and captures a save of `step` with these arguments.
  using Capture = std::function<std::shared_ptr<Save>(const Location& step, Group group)>;

  // For a Capture to call, and to put in its SaveInput. Nothing unless the run is incremental.
  std::optional<BaseStep> Base();

  // Collective. Retention follows the commit, in the background too, and also deletes the steps
  // that process 0 gives as `unwanted`.
  std::shared_ptr<PendingSave> StartSave(int64_t step, Due due, const Capture& capture,
                                         const std::vector<int64_t>& unwanted = {});

  // Those of the last StartSave's `unwanted` that are still there, as process 0 knows it. The
  // caller names them again if it still wants them gone. Waits for the save.
  std::vector<int64_t> StillUnwanted();

  void Wait();

  // Collective; see ResumeNewest. `readers` replaces the manager's own group, which for a read-only
  // manager is this process alone.
  std::optional<int64_t> Resume(const TryLoad& try_load, std::optional<Group> readers = {});

  // Makes the staging memory for a save of about `bytes` resident in the background, since touching
  // fresh memory would take most of the first pause. A save that comes first takes what is ready.
  // `transfers` is as for MemoryPlan::For.
  void PrepareToSave(const SaveOptions& options, uint64_t bytes, bool transfers);

  // Where the step was last seen, or else where it would be saved. Waits for the save.
  Location Where(int64_t step);

  // These look at the storage again.
  std::vector<int64_t> Steps();
  Location Find(std::optional<int64_t> step);  // The newest by default. kNotFound if it is absent.
  std::optional<int64_t> Best();
  std::string Metadata() { return run_->ReadMetadata(); }
  // The steps after `after`, as soon as there is one. Empty after `timeout_s`.
  std::vector<int64_t> WaitForSteps(int64_t after, double timeout_s);

  // Collective. kNotFound if `step` is not committed.
  void Delete(int64_t step);
  // Collective. Deletes every step after `step`, newest first, so that they can be saved again.
  void Rewind(int64_t step);

  // Collective. Waits for the save, and gives the signals back. Returns whether some process has
  // had a SIGTERM that no save has answered.
  bool Close();
  // Closes without waiting for the other processes, whose next collective call fails with `reason`.
  void Abandon(const std::string& reason);
  // Only gives the signals back, as destroying it does. A pending save goes on by itself.
  // In a forked child, Close and Abandon tell the other processes nothing.
  void Release();

 private:
  void PrepareToWrite(std::string_view action);
  void LeaveParentsState();
  void RenewAfterFork();
  void WaitForOwnSave();
  void StopPreparing();
  void CheckIsAhead(int64_t step);
  Group NextGroup(bool is_preempted = false);
  void SkipMissedSaves();
  void SetLatest(int64_t step);  // Negative for none.
  std::string OpenRun();
  void Adopt(const std::string& state);
  void DeleteSteps(int64_t named_step, const std::function<bool(int64_t)>& goes);

  Origin origin_;
  Origin state_origin_;         // Of the threads below, and of what they use.
  bool run_is_unread_ = false;  // In a forked child, until it has listed the steps itself.
  ManagerOptions options_;
  Group group_;
  std::shared_ptr<RunDirectory> run_;  // The background save's, while there is one.
  std::shared_ptr<BaseStep> base_ = std::make_shared<BaseStep>();           // Likewise.
  std::shared_ptr<StepRemover> remover_ = std::make_shared<StepRemover>();  // Likewise.
  std::vector<int64_t> unwanted_;
  Group trigger_group_;
  std::unique_ptr<Trigger> trigger_;
  std::shared_ptr<PendingSave> pending_;
  std::unique_ptr<ThreadPool> preparer_;
  std::optional<int64_t> latest_;     // The pending step counts.
  std::optional<int64_t> committed_;  // What `latest_` goes back to if that fails.
  std::optional<int64_t> last_seen_;
  bool preempting_ = false;  // From a notice until a save that follows it is durable.
  bool pending_is_preempted_ = false;
  Stopwatch since_sweep_;
  bool closed_ = false;
};

}  // namespace shardkeep
