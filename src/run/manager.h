// The core of the checkpoint manager, which looks after a run: a folder with one checkpoint for
// each saved step. A training loop calls Resume once, Check at every step, StartSave when that says
// a save is due, and Finish and Close at the end. manager.cc opens and closes it, manager_saves.cc
// has the saves, and manager_steps.cc has what resumes, lists and deletes.

#pragma once

#include <atomic>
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
#include "run/cost_meter.h"
#include "run/follower.h"
#include "run/housekeeper.h"
#include "run/last_save.h"
#include "run/manager_options.h"
#include "run/resume.h"
#include "run/run_directory.h"
#include "run/trigger.h"
#include "save/save.h"

namespace shardkeep {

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

  // Runs the caller's own part of a save, such as an evaluation, which a SIGTERM then waits for.
  void WhileSaving(const std::function<void()>& work);

  // For a Capture to call, and to put in its SaveInput. Nothing unless the run is incremental.
  std::optional<BaseStep> Base();

  // Likewise: the mirror through which the step also, or only, goes into the local tier, or null.
  std::shared_ptr<SaveMirror> Mirror() const { return mirror_; }

  // Collective. Retention follows the commit, in the background too, and also deletes the steps
  // that process 0 gives as `unwanted`. Null if the notice of a preemption leaves time only for the
  // save that was already running, which is then durable; see last_save.h. Null too if only a
  // local step is due, and the tier leaves it out. Such a step's failure is never thrown.
  std::shared_ptr<PendingSave> StartSave(int64_t step, Due due, const Capture& capture,
                                         const std::vector<int64_t>& unwanted = {});

  // Those of the last StartSave's `unwanted` that are still there, as process 0 knows it. The
  // caller names them again if it still wants them gone. Waits for the save.
  std::vector<int64_t> StillUnwanted();

  void WaitForDurable();
  // For that, and then for the local tier's work.
  void Wait();
  // What the local tier is doing in the background, which the program's exit should wait for.
  std::shared_ptr<PendingSave> LocalWork() const;

  // The newest durable step that is committed, or being saved.
  std::optional<int64_t> latest() const { return latest_; }
  // The signal of the last preemption that a save or Close has answered, or 0.
  int preemption_signal() const { return preemption_signal_; }

  // Whether `step` is the latest and is durable, once its save has ended. The same on all
  // processes.
  bool HasJustSaved(int64_t step);
  // Collective. Waits for the save, and notes that the run has finished at its latest step. The
  // local steps are then removed.
  void Finish();

  // Collective; see ResumeNewest. `readers` replaces the manager's own group, which for a read-only
  // manager is this process alone. A run with no step loads `start_from`, and gives its number.
  std::optional<int64_t> Resume(const TryLoad& try_load, std::optional<Group> readers = {},
                                ResumeWishes wishes = {});

  // Collective: the steps that Resume would find in the local tier, ascending.
  std::vector<int64_t> LocalSteps();
  // Where the run's local steps are on this host, if it has a local tier.
  std::optional<Location> local_folder() const;

  // Makes the staging memory for a save of about `bytes` resident in the background, since touching
  // fresh memory would take most of the first pause. A save that comes first takes what is ready.
  // `transfers` is as for MemoryPlan::For.
  void PrepareToSave(const SaveOptions& options, uint64_t bytes, bool transfers);

  // Where the step was last seen, or else where it would be saved. Waits for the save.
  Location Where(int64_t step);

  // These look at the storage again.
  std::vector<int64_t> Steps();
  Location Find(const StepChoice& step);  // See ChooseStep.
  std::optional<int64_t> Best();
  bool HasFinished();
  RunCost Cost();  // For a writing manager, with this job's so far.
  std::string Metadata() { return run_->ReadMetadata(); }
  // The steps after `after`, as soon as there is one. Empty after `timeout_s`.
  std::vector<int64_t> WaitForSteps(int64_t after, double timeout_s);

  // For evaluators. Both write small files into the notes folder, though the manager be read-only.
  RunDirectory RunToFollow() const { return {run_->location(), options_.naming}; }
  void AddMetrics(const StepChoice& step, const std::string& json);

  // Collective. kNotFound if `step` is not committed. The local steps go with the latest one.
  void Delete(int64_t step);
  // Collective. Deletes every step after `step`, newest first, so that they can be saved again.
  // It forgets all local steps, even if this manager has no local tier.
  void Rewind(int64_t step);
  // Collective. No later resume finds the local steps that there are now.
  void DeleteLocalSteps();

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
  void CheckIsAhead(int64_t step, bool force);
  Due Scheduled(int64_t step, bool force);
  std::shared_ptr<Save> CaptureStep(const Location& destination, Group group,
                                    const Capture& capture, std::shared_ptr<StepWriter> mirror,
                                    Group& mirror_group);
  std::shared_ptr<PendingSave> StartLocalSave(int64_t step, Group& group, const Capture& capture);
  std::vector<LocalStep> SurveyLocalSteps(Group& group);
  void NoteResumedInTiers(Group& group, std::optional<int64_t> step,
                          const std::optional<LocalStep>& local, bool has_gone_back);
  void ForgetLocalSteps(Group& group);
  bool ForgetRemovedLatest();
  Group ForkGroup();
  void WaitOrAbort(Group& group, bool is_preempted = false);
  Group NextGroup();
  bool MakeWayForLastSave(Group& group);
  void NotePreemptionSaved();
  void WarnOfUnsavedSteps(bool is_terminating);
  void SkipMissedSaves();
  void SetLatest(int64_t step);  // Negative for none.
  std::string OpenRun();
  void Adopt(const std::string& state);
  void DeleteSteps(int64_t named_step, bool forgets_local,
                   const std::function<bool(int64_t)>& goes);

  Origin origin_;
  Origin state_origin_;         // Of the threads below, and of what they use.
  bool run_is_unread_ = false;  // In a forked child, until it has listed the steps itself.
  ManagerOptions options_;
  Group group_;
  std::shared_ptr<RunDirectory> run_;  // The background save's, while there is one.
  std::shared_ptr<BaseStep> base_ = std::make_shared<BaseStep>();  // Likewise.
  std::shared_ptr<Housekeeper> housekeeper_;                       // Likewise.
  std::vector<int64_t> unwanted_;
  Group trigger_group_;
  std::unique_ptr<Trigger> trigger_;
  std::shared_ptr<PendingSave> pending_;
  std::shared_ptr<std::atomic<bool>> cancels_pending_;
  std::unique_ptr<ThreadPool> preparer_;
  std::optional<int64_t> latest_;       // The pending step counts.
  std::optional<int64_t> committed_;    // What `latest_` goes back to if that fails.
  std::optional<int64_t> last_seen_;    // By the schedule: the last step that the loop was at.
  std::optional<int64_t> unsaved_;      // That step, if a call of Check has let it pass.
  std::shared_ptr<LocalTier> tier_;     // Null if there is none, and in a forked child.
  std::shared_ptr<StepWriter> mirror_;  // While a save is being captured.
  DurableAnchors anchors_;              // `committed_`, and then the pending step.
  std::optional<int64_t> local_latest_;
  std::optional<int64_t> local_last_seen_;
  bool is_scheduled_save_ = false;  // The last Check found one due that nobody had forced.
  bool has_resumed_ = false;
  bool preempting_ = false;  // From a notice until a save that follows it is durable.
  bool pending_is_preempted_ = false;
  int preemption_signal_ = 0;
  CostMeter cost_;
  SaveTimer timer_;
  bool closed_ = false;
};

}  // namespace shardkeep
