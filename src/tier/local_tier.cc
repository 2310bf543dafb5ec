#include "tier/local_tier.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "commit/commit.h"
#include "record/file_names.h"
#include "tier/step_store.h"

namespace shardkeep {
namespace {

// What a process reports in place of a failure if the step is no longer wanted.
constexpr std::string_view kNotWanted = "\n";
constexpr size_t kJobDigits = 16;
// The start of a WriterId, which is the same on all processes of a machine.
constexpr size_t kMachineDigits = 8;

// What went wrong in `work`, as text for a round. Nothing if all went well.
std::string TroubleOf(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    return error.code() == ErrorCode::kCancelled ? std::string(kNotWanted) : error.what();
  }
}

std::string FirstOf(const std::vector<std::string>& troubles) {
  if (std::ranges::count(troubles, kNotWanted) > 0) return std::string(kNotWanted);
  const auto first = std::ranges::find_if_not(troubles, &std::string::empty);
  if (first == troubles.end() || troubles.size() == 1) return troubles[0];
  return fmt::format("on process {}, {}", first - troubles.begin(), *first);
}

// A round in which each process does `work`. Returns the first trouble, on all alike.
std::string FirstTrouble(Group& group, const std::string& phase,
                         const std::function<void()>& work) {
  return group.RunRound(
      phase, [&] { return TroubleOf(work); }, FirstOf);
}

// The first, the tenth, the hundredth, and so on.
bool IsWorthAWarning(uint64_t count) {
  while (count % 10 == 0) count /= 10;
  return count == 1;
}

}  // namespace

void LocalOptions::Check() const {
  if (every_steps.value_or(1) < 1) {
    Fail(ErrorCode::kInvalid, "the local `every` must be at least one step");
  }
  if (copies.value_or(1) < 1) {
    Fail(ErrorCode::kInvalid, "`copies` counts the host's own, so it must be at least 1");
  }
  if (!(bytes_per_s > 0)) Fail(ErrorCode::kInvalid, "`rate` must be positive");
  if (!folder.store->abilities().keeps_directories) {
    Fail(ErrorCode::kInvalid,
         "the local folder must be on the host, such as /dev/shm or an SSD, and {} is a bucket",
         folder.Shown());
  }
}

// Hosts may mount the run in different places, so process 0 names it.
LocalTier::LocalTier(const Location& notes, const std::string& run_name, LocalOptions options,
                     Group& group)
    : LocalTier(
          notes, std::move(options), group,
          group.RunRound("opening the local folders", NoMessage, [&](const auto& /*nothing*/) {
            return fmt::format("{}{}{}", RandomHex(kJobDigits), NewPeerSecret(), run_name);
          })) {}

LocalTier::LocalTier(Location notes, LocalOptions options, Group& group, const std::string& names)
    : options_(std::move(options)),
      notes_(std::move(notes)),
      job_(names.substr(0, kJobDigits)),
      secret_(names.substr(kJobDigits, kPeerSecretDigits)),
      folder_(options_.folder, names.substr(kJobDigits + kPeerSecretDigits)),
      rank_(group.rank()) {
  StartHistory("");
  MeetHosts(group);

  std::vector<std::vector<int>> holders;
  std::vector<std::vector<int>> added;
  const std::vector<std::vector<int>> partners = hosts_->PlaceCopies(copies());
  for (int rank = 0; rank < group.size(); ++rank) {
    holders.push_back({hosts_->HostOf(rank)});
    added.push_back(partners[hosts_->HostOf(rank)]);
  }
  orders_ = OwnOrders(holders, added);
  if (options_.copies > copies()) {
    Log(LogLevel::kWarning,
        fmt::format("copies={}, but the job has only {}, so each local step is kept {}. Processes "
                    "that see the same folder are one host.",
                    *options_.copies, Counted(hosts_->size(), "host", "hosts"),
                    copies() == 1 ? "once" : fmt::format("{} times", copies())));
  }
}

void LocalTier::MeetHosts(Group& group) {
  const auto introduce = [&] {
    std::string address;
    std::string trouble = TroubleOf([&] {
      if (group.size() == 1) return;
      listener_ = options_.network->Listen(
          secret_, [this](const std::string& name) { return folder_.Offer(name); });
      address = listener_->address();
    });
    if (!trouble.empty()) Warn("other hosts cannot fetch this one's local steps: " + trouble);
    const std::string machine =
        claim_.text().substr(0, kMachineDigits) + address.substr(0, address.rfind(':'));
    // A folder that cannot be written to now goes by its path.
    std::string folder = machine + folder_.location().Url();
    trouble = TroubleOf([&] {
      folder_.Create();
      folder = folder_.FirstToArrive(job_, std::to_string(rank_));
    });
    if (!trouble.empty()) Warn("the local folder cannot be used: " + trouble);
    return Hosts::Introduce(address, folder, machine);
  };
  hosts_ = std::make_shared<Hosts>(group.RunRound("finding the hosts", introduce, Hosts::Table));
  if (!is_keeper()) return;
  TroubleOf([&] {
    folder_.ForgetArrivals(job_);
    if (const std::string warning = folder_.OtherRunsWarning(); !warning.empty()) {
      Log(LogLevel::kWarning, warning);
    }
  });
}

// The processes of a host take its shares in turn.
std::vector<CopyOrder> LocalTier::OwnOrders(const std::vector<std::vector<int>>& holders,
                                            const std::vector<std::vector<int>>& added) const {
  const int host = hosts_->HostOf(rank_);
  const std::vector<int>& ranks = hosts_->RanksOf(host);
  std::vector<CopyOrder> orders;
  for (size_t share = 0, turn = 0; share < added.size(); ++share) {
    if (std::ranges::count(added[share], host) == 0 || ranks[turn++ % ranks.size()] != rank_) {
      continue;
    }
    CopyOrder& order = orders.emplace_back(CopyOrder{static_cast<int>(share)});
    for (const int holder : holders[share]) {
      order.from.push_back(hosts_->AddressOf(holder, order.share));
    }
  }
  return orders;
}

void LocalTier::Warn(const std::string& message) {
  const uint64_t count = ++troubles_;
  Log(IsWorthAWarning(count) ? LogLevel::kWarning : LogLevel::kInfo,
      count == 1 ? message : fmt::format("{} ({} such failures in a row)", message, count));
}

void LocalTier::StartHistory(const std::string& inherited_id) {
  const int64_t now_ns = notes_.store->clock().UnixNanos();
  history_ = {fmt::format("{}-{}", job_, ++histories_), inherited_id, -1,
              inherited_id.empty() ? now_ns : found_.since_ns};
  is_history_written_ = false;
}

void LocalTier::PublishHistory(std::optional<int64_t> durable_step) {
  const std::lock_guard lock(history_mutex_);
  if (durable_step) {
    history_.durable_step = *durable_step;
    history_.since_ns = notes_.store->clock().UnixNanos();
  }
  if (durable_step || !is_history_written_) WriteHistory(notes_, history_);
  is_history_written_ = true;
}

void LocalTier::NoteDurable(int64_t step) { PublishHistory(step); }

double LocalTier::SecondsWithoutDurable() const {
  return static_cast<double>(notes_.store->clock().UnixNanos() - history_.since_ns) /
         kNanosPerSecond;
}

void LocalTier::Wait() const {
  if (work_) work_->WaitUntilDone();
}

void LocalTier::Hurry() const {
  is_hurried_ = true;
  if (writer_) writer_->GiveUpIfUncommitted();
}

void LocalTier::WaitBriefly() const {
  if (work_ && !work_->WaitUntilDone(options_.longest_wait_s)) Hurry();
}

void LocalTier::RemoveOtherSteps() const {
  if (!is_keeper()) return;
  TryCleanUp(location(), [&] { folder_.RemoveAllBut({safe_.value_or(-1), whole_.value_or(-1)}); });
}

// On a keeper, in stage 1.
void LocalTier::MakeRoom(int64_t step, int64_t durable) {
  folder_.Create();
  const std::vector<int64_t> removed =
      folder_.RemoveAllBut({safe_.value_or(-1), whole_.value_or(-1)});
  if (!has_resumed_ && !removed.empty() && std::ranges::max(removed) > durable) {
    Log(LogLevel::kWarning,
        fmt::format(
            "removed local step {} of an earlier job, since this one has not called `resume`",
            std::ranges::max(removed)));
  }
  has_resumed_ = true;
  const Location folder = folder_.StepAt(step);
  folder.store->MakeDirectory(folder.path);
  folder.store->Put((folder / ClaimPath(claim_.text())).path, kClaimOfNew, PutMode::kUnseen);
}

// There is room for one step beside the new one. That is the safe one, unless the durable storage
// has made it needless.
void LocalTier::ChooseStepToKeep(int64_t durable) {
  if (whole_ && safe_ <= durable) safe_ = whole_;
  if (last_has_failed_ && safe_ < durable) safe_.reset();
  whole_.reset();
}

double LocalTier::SecondsBusy() const {
  return writer_ ? writer_->SecondsBusy() : since_work_.Seconds();
}

std::shared_ptr<StepWriter> LocalTier::Begin(Group& group, int64_t step, bool with_durable,
                                             std::optional<int64_t> durable) {
  if (writer_) writer_->GiveUpIfUncommitted();
  const auto prepare = [&] {
    // While a peer is silent, waiting would only stall the loop again and again.
    const double wait_s = last_copy_has_failed_ ? 0 : options_.longest_wait_s - SecondsBusy();
    if (work_ && !work_->WaitUntilDone(wait_s)) {
      Fail(ErrorCode::kCancelled, "it is busy");
    }
    if (is_keeper()) MakeRoom(step, durable.value_or(-1));
  };
  // The processes learn of a durable commit at different times, so process 0's counts.
  const std::string answer = group.RunRound(
      "starting a local save", [&] { return TroubleOf(prepare); },
      [&](const std::vector<std::string>& troubles) {
        ByteWriter out;
        out.SignedVarint(durable.value_or(-1));
        out.String(FirstOf(troubles));
        return out.Take();
      });
  ByteReader in(answer);
  const int64_t committed = in.SignedVarint();
  const std::string trouble(in.String());
  if (trouble == kNotWanted) {
    ++left_out_;
    Log(IsWorthAWarning(left_out_) ? LogLevel::kWarning : LogLevel::kInfo,
        fmt::format("local step {} is left out ({} so far), since the one before is still being "
                    "written or copied after {}. Raise the local `every`, or `rate`.",
                    step, left_out_, HumanDuration(SecondsBusy())));
    return nullptr;
  }
  const std::pair before(safe_, whole_);
  if (!trouble.empty()) last_has_failed_ = true;
  if (trouble.empty() || !whole_) ChooseStepToKeep(committed);
  if (is_keeper() && before != std::pair(safe_, whole_)) {
    TryCleanUp(location(), [&] { folder_.RemoveAllBut({safe_.value_or(-1), step}); });
  }
  if (!trouble.empty()) {
    Warn(fmt::format("local step {} is not saved, and training goes on: {}", step, trouble));
    return nullptr;
  }
  is_hurried_ = false;
  return writer_ = std::make_shared<StepWriter>(folder_, step, rank_, !with_durable);
}

void LocalTier::StartWork(int64_t step, Group group, Work work) {
  since_work_ = {};
  work_ = PendingSave::Start(
      location() / ".work", /*staging_bytes=*/0,
      [self = shared_from_this(), step, group = std::move(group),
       work = std::move(work)]() mutable {
        // Only a round can throw, and then another process is gone or late.
        if (const std::string trouble = TroubleOf([&] { work(group); }); !trouble.empty()) {
          self->Warn(fmt::format("local step {} may not be safe: {}", step, trouble));
        }
        return SaveStats();
      });
}

// Stage 3, up to the round.
void LocalTier::WriteShare(StepWriter& writer, const DurableAnchors& anchors, std::string& id) {
  Share share = writer.Seal();
  id = share.id;
  share.history = history_.name;
  share.processes = hosts_->processes();
  if (rank_ == 0) {
    for (const std::shared_ptr<DurableAnchor>& anchor : anchors) {
      const Location unread = anchor->location;
      if (unread.store) anchor->id = IdOfRecord(unread / kRecordName);
      anchor->location = {};
      share.anchors.push_back({anchor->step, anchor->id});
    }
    if (!is_history_written_) PublishHistory(std::nullopt);
  }
  folder_.PutList(writer.step(), share);
}

void LocalTier::Follow(std::shared_ptr<StepWriter> writer, DurableAnchors anchors, Group group) {
  const int64_t step = writer->step();
  StartWork(step, std::move(group), [this, step, writer, anchors](Group& workers) {
    std::string id;
    const std::string trouble =
        FirstTrouble(workers, "writing a local step", [&] { WriteShare(*writer, anchors, id); });
    last_has_failed_ = !trouble.empty() && trouble != kNotWanted;
    if (last_has_failed_) {
      Warn(fmt::format("local step {} is not saved, and training goes on: {}", step, trouble));
    }
    if (!trouble.empty()) return RemoveOtherSteps();
    if (const Location claim = writer->location() / ClaimPath(claim_.text()); is_keeper()) {
      TryCleanUp(claim, [&] { claim.store->Remove(claim.path); });
    }
    MakeSafe(workers, step, id, orders_);
  });
}

// Stages 4 and 5.
void LocalTier::MakeSafe(Group& group, int64_t step, const std::string& id,
                         const std::vector<CopyOrder>& orders) {
  whole_ = step;
  const std::string trouble = FirstTrouble(group, "copying a local step to other hosts", [&] {
    const InterruptScope scope([this] {
      if (is_hurried_) Fail(ErrorCode::kCancelled, "there is no time for the copies");
    });
    Peers peers(options_.network, secret_);
    const auto sharing = static_cast<double>(hosts_->RanksOf(hosts_->HostOf(rank_)).size());
    Copier copier(folder_, peers, options_.bytes_per_s / sharing);
    for (const CopyOrder& order : orders) copier.Copy(step, id, order);
  });
  last_copy_has_failed_ = !trouble.empty() && trouble != kNotWanted;
  if (trouble.empty()) {
    safe_ = std::exchange(whole_, std::nullopt);
    troubles_ = 0;
    RemoveOtherSteps();
  } else if (trouble != kNotWanted) {
    Warn(fmt::format("local step {} is not copied to other hosts, so losing one could lose it: {}",
                     step, trouble));
  }
}

std::vector<LocalStep> LocalTier::Survey(
    Group& group, const std::function<std::map<int64_t, Location>()>& list_durable) {
  readers_ = std::make_shared<Peers>(options_.network, secret_);
  const auto take_inventory = [&] {
    Wait();
    std::string inventory;
    if (!is_keeper()) return inventory;
    const std::string trouble = TroubleOf([&] { inventory = EncodeInventory(folder_.Shares()); });
    if (!trouble.empty()) Warn("the local folder cannot be read: " + trouble);
    return inventory;
  };
  std::vector<LocalStep> steps;
  const auto judge = [&](const std::vector<std::string>& inventories) {
    const std::optional<History> history = ReadHistory(notes_);
    found_ = history.value_or(history_);
    SurveyResult result = JudgeInventories(inventories, *hosts_, history, list_durable());
    steps = std::move(result.steps);
    ByteWriter out;
    for (const std::string& warning : result.warnings) out.String(warning);
    return out.Take();
  };
  const std::string warnings = group.RunRound("listing the local steps", take_inventory, judge);
  for (ByteReader in(warnings); in.remaining() > 0;) {
    Log(LogLevel::kWarning, std::string(in.String()));
  }
  return steps;
}

Location LocalTier::Open(const LocalStep& step) {
  return OpenLocalStep({step, folder_, hosts_, rank_, readers_, notes_.Parent()});
}

void LocalTier::StartAfresh() {
  Hurry();
  Wait();
  has_resumed_ = true;
  last_has_failed_ = last_copy_has_failed_ = false;
  writer_.reset();
  safe_.reset();
  whole_.reset();
  StartHistory("");
}

void LocalTier::NoteResumed(Group& group, const std::optional<LocalStep>& step,
                            std::optional<int64_t> durable, bool forgets_others) {
  StartAfresh();
  if (step) StartHistory(step->id);
  if (step || forgets_others) {
    group.RunRound("forgetting the later local steps", NoMessage, [&](const auto& /*nothing*/) {
      // The next survey would take a durable step that was just set aside for a deleted one.
      if (forgets_others || durable.value_or(-1) < found_.durable_step) {
        step ? WriteHistory(notes_, history_) : ForgetHistory(notes_);
      }
      return NoMessage();
    });
  }
  if (!step) return;
  safe_ = step->number;
  const auto is_short = [&](const std::vector<int>& hosts) { return std::ssize(hosts) < copies(); };
  if (!step->durable_name.empty() || std::ranges::none_of(step->holders, is_short)) return;
  is_hurried_ = false;
  const auto orders = OwnOrders(step->holders, hosts_->ReplaceCopies(step->holders, copies()));
  StartWork(step->number, group.Fork(),
            [this, number = step->number, id = step->id, orders](Group& workers) {
              MakeSafe(workers, number, id, orders);
            });
}

void LocalTier::Clear(Group& group) {
  Hurry();
  const auto wait = [&] {
    Wait();
    return NoMessage();
  };
  group.RunRound("forgetting the local steps", wait, [&](const auto& /*nothing*/) {
    ForgetHistory(notes_);
    return NoMessage();
  });
  StartAfresh();
  const std::string trouble = FirstTrouble(group, "freeing the local folders", [&] {
    const Location& own = location();
    if (is_keeper() && own.store->Stat(own.path)) own.store->RemoveAll(own.path);
  });
  if (!trouble.empty()) Log(LogLevel::kWarning, "a local folder could not be freed: " + trouble);
}

}  // namespace shardkeep
