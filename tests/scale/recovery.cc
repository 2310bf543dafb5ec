// The tier, its rounds and its copies are the real ones, on disks and a network in memory. Each
// share has one byte, and the bytes that hosts move are counted in shares and then multiplied.

#include "recovery.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "record/file_names.h"
#include "report.h"
#include "support/memory_network.h"
#include "support/memory_store.h"
#include "tier/local_tier.h"
#include "together/plan_exchange.h"

namespace shardkeep {
namespace {

constexpr int kReplicas = 8;
constexpr uint64_t kBucketReadBytes = 8 * kMiB;

void RunPhase(std::string_view name, int processes, const std::function<void(Group&)>& process) {
  Board board(processes, std::chrono::seconds(5));
  std::vector<std::thread> threads;
  threads.reserve(processes);
  for (int rank = 0; rank < processes; ++rank) {
    threads.emplace_back([&, rank] {
      Group group(board.Connect(rank), "0", kDefaultTimeoutSeconds);
      process(group);
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (!name.empty()) ReportTraffic(fmt::format("coordinator, {}", name), board);
}

class SimulatedTier {
 public:
  SimulatedTier(int processes, uint64_t share_bytes)
      : processes_(processes), share_bytes_(share_bytes), disks_(processes), tiers_(processes) {
    for (auto& disk : disks_) disk = NewDisk();
    MakeDirectories(notes_);
  }

  void Open(std::string_view name) {
    RunPhase(name, processes_, [&](Group& group) {
      const LocalOptions options{.folder = {disks_[group.rank()], "local"}, .network = network_};
      tiers_[group.rank()] = std::make_shared<LocalTier>(notes_, "run", options, group);
    });
  }

  // Without the two rounds that it has in common with a durable save.
  void Save() {
    RunPhase("a local save", processes_, [&](Group& group) {
      LocalTier& tier = *tiers_[group.rank()];
      const std::shared_ptr<StepWriter> writer = tier.Begin(group, 1, false, std::nullopt);
      const std::unique_ptr<FileWriter> file = writer->Open(FileOf(group.rank()), 1, nullptr);
      file->Append(AsBytes("x"));
      file->Finish();
      Contents contents{.id = id_.text(), .leaves = {{.path = {Key{"a"}}}}};
      for (int rank = 0; group.rank() == 0 && rank < processes_; ++rank) {
        contents.files.push_back({FileOf(rank), 1});
      }
      writer->NoteCommitted(writer->location(), contents, {{FileOf(group.rank()), 1}});
      tier.Follow(writer, {std::make_shared<DurableAnchor>()}, group.Fork());
      tier.Wait();
    });
    ReportSent("a local save");
  }

  void LoseAHostAndShuffle() {
    disks_[processes_ / 2] = NewDisk();
    std::shuffle(disks_.begin(), disks_.end(), std::mt19937(0));
    std::ranges::fill(tiers_, nullptr);
  }

  // Each process reads the share that it would have written. The last round stands for Resume's.
  void Resume() {
    std::vector<LocalStep> steps(processes_);
    RunPhase("a resume", processes_, [&](Group& group) {
      LocalTier& tier = *tiers_[group.rank()];
      const auto found = tier.Survey(group, [] { return std::map<int64_t, Location>(); });
      const LocalStep& step = steps[group.rank()] = LocalStep::Decode(group.RunRound(
          "listing", NoMessage, [&](const auto& /*nothing*/) { return found.at(0).Encode(); }));
      const Location file = tier.Open(step) / FileOf(group.rank());
      SK_CHECK(file.store->Get(file.path, 1) == "x");
      group.RunRound("loading", NoMessage, [](const auto& /*nothing*/) { return NoMessage(); });
    });
    ReportSent("a resume");
    RunPhase("new copies", processes_, [&](Group& group) {
      tiers_[group.rank()]->NoteResumed(group, steps[group.rank()], std::nullopt, false);
      tiers_[group.rank()]->Wait();
    });
    ReportSent("new copies");
  }

 private:
  static std::shared_ptr<MemoryStore> NewDisk() {
    return MemoryStore::Create({{.parallelism = 1}});
  }

  std::string FileOf(int rank) const { return DataFilePath("", id_.text(), rank, 0); }

  void ReportSent(std::string_view name) {
    uint64_t all = 0;
    uint64_t most = 0;
    for (const auto& [address, shares] : std::exchange(sent_, {})) {
      all += shares;
      most = std::max(most, shares);
    }
    Print(fmt::format("network, {}: sent by a host", name),
          fmt::format("{} on average, at most {}", HumanBytes(all * share_bytes_ / processes_),
                      HumanBytes(most * share_bytes_)));
  }

  const int processes_;
  const uint64_t share_bytes_;
  const WriterId id_;
  const Location notes_{NewDisk(), "run/notes"};
  std::mutex mutex_;
  std::map<std::string, uint64_t> sent_;
  const std::shared_ptr<Network> network_ = MemoryNetwork([this](const PeerRequest& request) {
    const std::lock_guard lock(mutex_);
    if (IsOurDataFileName(BaseName(request.name))) ++sent_[request.address];
  });
  std::vector<std::shared_ptr<MemoryStore>> disks_;
  std::vector<std::shared_ptr<LocalTier>> tiers_;
};

// Each group of replicas wants the files that its members wrote.
void SimulateTogether(int processes, uint64_t share_bytes) {
  const auto network = MemoryNetwork(nullptr, kDefaultTimeoutSeconds);
  std::vector<uint64_t> owned(processes);
  RunPhase("a load together", processes, [&](Group& group) {
    std::vector<FileRange> wants;
    for (uint32_t replica = 0; replica < kReplicas; ++replica) {
      for (uint64_t at = 0; at < share_bytes; at += kBucketReadBytes) {
        wants.push_back({group.rank() / kReplicas * kReplicas + replica, at,
                         std::min(kBucketReadBytes, share_bytes - at)});
      }
    }
    Invitation invitation{group, "load", network};
    PlanExchange exchange(invitation, "checkpoint", wants, nullptr);
    for (const SharedPiece& piece : exchange.plan().pieces) {
      if (piece.owner == group.rank()) owned[group.rank()] += piece.size;
    }
    exchange.AwaitPlanFetches();
  });
  SK_CHECK(std::reduce(owned.begin(), owned.end()) == share_bytes * processes);
  const uint64_t most = std::ranges::max(owned);
  Print(fmt::format("together, {} replicas: each host needs", kReplicas),
        HumanBytes(kReplicas * share_bytes));
  Print("together: a host reads from the storage, at most", HumanBytes(most));
  Print("together: a host sends, at most", HumanBytes(most * (kReplicas - 1)));
}

}  // namespace

void SimulateRecovery(int processes, uint64_t share_bytes) {
  Print("a host's share", HumanBytes(share_bytes));
  {
    SimulatedTier tier(processes, share_bytes);
    tier.Open("opening the tier");
    tier.Save();
    tier.LoseAHostAndShuffle();
    tier.Open("");
    tier.Resume();
  }
  SimulateTogether(processes, share_bytes);
}

}  // namespace shardkeep
