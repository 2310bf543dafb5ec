// Does all that a manager changes in a run besides saving: it deletes steps, sweeps up leftovers,
// and keeps the run's notes. Each process has one, but only process 0's decides and writes. The
// others delete their own part of a step, if they have private folders.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "group/group.h"
#include "run/holds.h"
#include "run/manager_options.h"
#include "run/run_notes.h"
#include "run/step_remover.h"

namespace shardkeep {

// Warns if any of the steps `doomed` would be kept by one of the `earlier` rules. The steps that
// were saved under those rules are each named once, and the later ones only the first time.
class RuleChangeWarning {
 public:
  void Check(RunDirectory& run, const Retention& rules, const std::vector<EarlierRules>& earlier,
             const std::vector<int64_t>& doomed);

 private:
  std::set<int64_t> named_;
  bool has_named_later_ = false;
};

// Not thread-safe. A background save uses it and the run until it ends.
class Housekeeper {
 public:
  Housekeeper(std::shared_ptr<RunDirectory> run, ManagerOptions options);

  // On process 0, as a writing manager opens the run, or finds that it has been removed.
  void Open();
  // On process 0: what the earlier jobs have cost.
  RunCost earlier_cost() const { return notes_.cost; }

  // Collective. Applies retention, and also deletes the steps that process 0 gives as `unwanted`.
  // The step is durable by then, so a failure is only logged.
  void AfterCommit(Group& group, int64_t step, const std::vector<int64_t>& unwanted);

  // Collective. Deletes, newest first, the steps that `choose` gives on process 0.
  void Delete(Group& group, const std::function<std::vector<int64_t>()>& choose);

  // These are for process 0. Only NoteFinished throws if it cannot write.
  std::string NotesForStep(const RunCost& cost);
  // For a manager that has saved nothing, and so has not yet told the run of a new ranking.
  void NoteRanking();
  void NoteFinished(int64_t step, const RunCost& cost);
  void NoteResumed();
  // For a manager with no local tier, which has saved: those of earlier jobs are outdated.
  void ForgetLocalSteps();

 private:
  void ReadNotes();
  void NoteGoneBack();
  void TryToWriteNotes();
  std::vector<std::string> DeleteOld(std::vector<int64_t> unwanted);
  void WarnOfUnscored(const std::vector<int64_t>& expired, const DeletionNotice& notice);
  std::string DeleteOne(int64_t step);
  void DeleteInRound(Group& group, const std::string& phase,
                     const std::function<std::vector<std::string>()>& delete_steps);
  void SweepLeftovers();

  std::shared_ptr<RunDirectory> run_;
  ManagerOptions options_;  // With the remembered metric in its rules, if it was given none.
  StepRemover remover_;
  RuleChangeWarning rule_change_;
  RunNotes notes_;
  bool has_read_notes_ = false;
  bool has_forgotten_local_steps_ = false;
  bool has_warned_of_unscored_ = false;
  Stopwatch since_sweep_;
};

}  // namespace shardkeep
