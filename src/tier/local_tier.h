// A run's fast tier: frequent steps in a folder on each host, with copies on other hosts. A Manager
// that has LocalOptions owns one, and decides when it saves. A local step goes through these
// stages:
//
//   1. Begin, a round: each host's "keeper", which is its first process, clears its folder of all
//      but the last step, and makes the new step's folder.
//   2. A Save captures the tree, and its StepWriter writes each process's share.
//   3. In the background, a round: each process lists its share. The step is now "whole".
//   4. Each process fetches the shares that its host is to keep copies of.
//   5. A round: if all have arrived, the step is "safe", and the keepers remove the one before.
//
// So a folder holds at most two steps. What goes wrong with a folder or a peer is a warning, and
// leaves the last safe step as it is. Methods marked "collective" are called by every process, in
// the same order. Not thread-safe.

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "commit/pending.h"
#include "group/group.h"
#include "store/writer_id.h"
#include "tier/copier.h"
#include "tier/step_writer.h"
#include "tier/survey.h"

namespace shardkeep {

// A tenth of the link of a typical training host, which leaves the rest to the training.
inline constexpr double kDefaultCopyBytesPerSecond = 1e9;

struct LocalOptions {
  Location folder;
  std::optional<int64_t> every_steps;  // As in ManagerOptions. TriggerOptions has the times.
  // How many hosts hold each file. By default two, or one in a job with one host.
  std::optional<int> copies;
  double bytes_per_s = kDefaultCopyBytesPerSecond;  // Of the copies that one host fetches.
  std::shared_ptr<Network> network;
  // A save that is due waits for the one before until that is this old, and is then left out.
  double longest_wait_s = 5;

  void Check() const;  // Throws kInvalid.
};

// A durable step that local ones follow from. The tier's thread looks its id up, if that is empty.
struct DurableAnchor : Anchor {
  Location location;
};
using DurableAnchors = std::vector<std::shared_ptr<DurableAnchor>>;

class LocalTier : public std::enable_shared_from_this<LocalTier> {
 public:
  // Collective. `notes` is the run's notes folder, and `run_name` tells the run from any other.
  LocalTier(const Location& notes, const std::string& run_name, LocalOptions options, Group& group);

  const Location& location() const { return folder_.location(); }

  // Collective: stage 1. Null, after a warning, if the step is left out. `with_durable` says that
  // its save is a durable one too, and `durable` is the newest durable step.
  std::shared_ptr<StepWriter> Begin(Group& group, int64_t step, bool with_durable,
                                    std::optional<int64_t> durable);
  // Once the save has captured the tree: starts stages 3 to 5, which have `group` to themselves.
  void Follow(std::shared_ptr<StepWriter> writer, DurableAnchors anchors, Group group);

  // On process 0, from the thread of a durable save that has committed. It throws as a Store does.
  void NoteDurable(int64_t step);
  // On process 0, after NoteResumed: for how long the run has had only local saves.
  double SecondsWithoutDurable() const;

  // The work in the background, if there is any. It never fails.
  const std::shared_ptr<PendingSave>& work() const { return work_; }
  void Wait() const;
  // Has that work end soon. A step that is whole stays, without its copies.
  void Hurry() const;
  // For a job that is ending badly: waits as long as a save would, and then hurries.
  void WaitBriefly() const;

  // Collective, and warns of what it passes over. Only process 0 calls `list_durable`, and only it
  // gets the steps.
  std::vector<LocalStep> Survey(Group& group,
                                const std::function<std::map<int64_t, Location>()>& list_durable);
  // See OpenLocalStep.
  Location Open(const LocalStep& step);
  // Collective. `step` is the local step that all have loaded, if they have loaded one. Copies of
  // it that went with a lost host are made again, in the background. With `forgets_others`, no
  // later resume finds another local step, even if this job saves nothing. `durable` is the newest
  // durable step that the resume has left.
  void NoteResumed(Group& group, const std::optional<LocalStep>& step,
                   std::optional<int64_t> durable, bool forgets_others);

  // The same, for a job that goes on from no local step. It needs no other process.
  void StartAfresh();

  // Collective. Forgets every local step, and frees the folders.
  void Clear(Group& group);

 private:
  using Work = std::function<void(Group&)>;

  LocalTier(Location notes, LocalOptions options, Group& group, const std::string& names);
  void MeetHosts(Group& group);
  bool is_keeper() const { return hosts_->RanksOf(hosts_->HostOf(rank_))[0] == rank_; }
  int copies() const { return std::min(options_.copies.value_or(2), hosts_->size()); }
  std::vector<CopyOrder> OwnOrders(const std::vector<std::vector<int>>& holders,
                                   const std::vector<std::vector<int>>& added) const;
  void StartHistory(const std::string& inherited_id);
  double SecondsBusy() const;
  void PublishHistory(std::optional<int64_t> durable_step);
  void MakeRoom(int64_t step, int64_t durable);
  void ChooseStepToKeep(int64_t durable);
  void StartWork(int64_t step, Group group, Work work);
  void WriteShare(StepWriter& writer, const DurableAnchors& anchors, std::string& id);
  void MakeSafe(Group& group, int64_t step, const std::string& id,
                const std::vector<CopyOrder>& orders);
  void RemoveOtherSteps() const;
  void Warn(const std::string& message);

  const LocalOptions options_;
  const Location notes_;
  const std::string job_;  // A random name.
  const std::string secret_;
  const LocalFolder folder_;
  const int rank_;
  const WriterId claim_;  // Marks a step as unfinished, for whoever reads the union of the folders.
  std::shared_ptr<const Hosts> hosts_;
  std::vector<CopyOrder> orders_;   // For each step that this job saves.
  std::shared_ptr<Peers> readers_;  // For one resume.

  std::shared_ptr<PendingSave> work_;
  std::shared_ptr<StepWriter> writer_;
  Stopwatch since_work_;
  mutable std::atomic<bool> is_hurried_ = false;
  std::atomic<uint64_t> troubles_ = 0;  // Warnings since all last went well.
  uint64_t left_out_ = 0;

  std::atomic<bool> last_copy_has_failed_ = false;

  std::mutex history_mutex_;  // The background work and a durable save both publish the history.
  History history_;
  int histories_ = 0;
  std::atomic<bool> is_history_written_ = false;
  History found_;  // By the last survey, on process 0.

  // While there is work in the background, only that touches these.
  bool has_resumed_ = false;
  bool last_has_failed_ = false;
  std::optional<int64_t> safe_;
  std::optional<int64_t> whole_;  // A newer step, whose copies could not be made.

  std::unique_ptr<Listener> listener_;  // Last, so that it stops first.
};

}  // namespace shardkeep
