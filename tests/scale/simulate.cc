// Saves and opens a huge model with thousands of simulated processes and no array data, and prints
// what that costs. The planners, the messages, the rounds, the commit and the reader are the real
// ones. Only the data writer is left out: chunks are taken to lie where they were planned.
//
// Usage: shardkeep_scale FOLDER PROCESSES [compressed | recovery]

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "commit/commit.h"
#include "load/load.h"
#include "load/read.h"
#include "model.h"
#include "record/record.h"
#include "recovery.h"
#include "report.h"
#include "save/agreement.h"
#include "save/process_index.h"
#include "store/local/local_store.h"
#include "store/writer_id.h"
#include "support/board.h"

namespace shardkeep {
namespace {

struct Job {
  Location step;
  int processes = 0;
  Compression compression = Compression::kNone;
  WriterId id;
};

// How far the resident memory has risen above what it was at the start.
class PeakMemory {
 public:
  PeakMemory() {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << "5";
    start_ = Peak();
  }

  std::string Text() const { return HumanBytes(Peak() - start_); }

 private:
  static uint64_t Peak() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmHWM:";) continue;
    uint64_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes * kKiB;
  }

  uint64_t start_ = 0;
};

WritePlan Plan(const Job& job, int rank, SaveInput& input) {
  const StoreTraits traits = job.step.store->traits();
  const bool compressed = job.compression != Compression::kNone;
  return PlanWrites(input.contents, input.placements, {rank, job.processes, job.compression},
                    MemoryPlan::For(std::nullopt, /*background=*/true, compressed, traits), traits);
}

// A compressed chunk shrinks to about 0.8, each by an amount of its own.
void PretendToWrite(const Job& job, int rank, const WritePlan& plan, Contents& contents) {
  std::mt19937 random(rank);
  std::uniform_real_distribution ratio(0.795, 0.805);
  contents.files.clear();
  for (size_t i = 0; i < plan.files.size(); ++i) {
    contents.files.push_back({DataFilePath(plan.files[i].item, job.id.text(), rank, i)});
  }
  for (const Block& block : plan.blocks) {
    uint64_t& end = contents.files[block.file].size;
    for (size_t i = 0; i < block.chunks.size(); ++i) {
      const PlannedChunk& planned = block.chunks[i];
      Array& array = contents.leaves[planned.leaf].array;
      ChunkRef chunk{planned.index, static_cast<uint32_t>(block.file), 0, end,
                     array.zarr.chunk_bytes() + kCrcBytes};
      const uint64_t next = i + 1 < block.chunks.size() ? block.chunks[i + 1].offset : block.bytes;
      if (job.compression == Compression::kNone) {
        chunk.padding = next - planned.offset - chunk.length;
      } else {
        chunk.length = static_cast<uint64_t>(static_cast<double>(chunk.length) * ratio(random));
      }
      end += chunk.length + chunk.padding;
      array.chunks.push_back(chunk);
    }
  }
}

// Sparse, so that opening finds each at its size.
void MakeDataFiles(const Location& directory, const Contents& contents) {
  for (const DataFile& file : contents.files) {
    const std::filesystem::path path = (directory / file.path).Shown();
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path).close();
    std::filesystem::resize_file(path, file.size);
  }
}

void SimulateSave(const Job& job) {
  const auto commit = Commit::Choose(job.step, job.id.text(), {.is_step = true});
  SaveInput input = HugeModel(job.processes);
  Contents& contents = input.contents;
  contents.id = job.id.text();

  // One after another, since a tree for each would not fit one machine. Process 0's stays.
  std::vector<std::string> parts(job.processes);
  const Stopwatch planning;
  Plan(job, 0, input);
  const std::string digest = Agreement(contents, input.placements, {}).Digest();
  Print("save: planning, on each process", SecondsText(planning.Seconds()));
  for (int rank = job.processes - 1; rank >= 0; --rank) {
    PretendToWrite(job, rank, Plan(job, rank, input), contents);
    MakeDataFiles(commit->directory(), contents);
    if (rank > 0) parts[rank] = EncodeProcessIndex(contents);
  }

  const auto publish = [&](const std::vector<std::string>& all) {
    const PeakMemory memory;
    const Stopwatch committing;
    MergeProcessIndexes(contents, all);
    contents.committed_ns = Clock::System().UnixNanos();
    commit->Publish(contents);
    Print("save: process 0's commit", SecondsText(committing.Seconds()) + ", " + memory.Text());
    return std::string();
  };
  Board board(job.processes);
  std::vector<std::thread> threads;
  threads.reserve(job.processes);
  for (int rank = 0; rank < job.processes; ++rank) {
    threads.emplace_back([&, rank] {
      Group group(board.Connect(rank), "0", kDefaultTimeoutSeconds);
      group.RunRound(
          "starting the save", [&] { return std::string(digest); },
          [&](const auto& /*digests*/) { return job.id.text() + commit->directory().path; });
      group.RunRound(
          "opening the destination", [] { return std::string(); },
          [](const auto& /*nothing*/) { return std::string(); });
      group.RunRound(
          "writing the data", [&] { return parts[rank]; }, publish);
    });
  }
  for (std::thread& thread : threads) thread.join();
  ReportTraffic("coordinator", board);
  SK_CHECK(board.Keys().empty());
}

void ReportIndex(const Location& step) {
  uint64_t index_bytes = 0;
  uint64_t data_bytes = 0;
  for (const FileInfo& file : step.store->Walk(step.path)) {
    const bool is_data = file.name.starts_with("default/d/") && !file.name.ends_with("-index");
    (is_data ? data_bytes : index_bytes) += file.size;
  }
  Print("data files", HumanBytes(data_bytes));
  Print("all index files, Orbax's included", HumanBytes(index_bytes));
  Print("load: index that each process reads",
        HumanBytes(step.store->Stat((step / kRecordName).path).value().size));
}

// What the last of `processes` processes does before its first read of data.
void SimulateLoad(const Location& step, int processes) {
  const PeakMemory memory;
  const Stopwatch opening;
  const Checkpoint checkpoint = OpenForLoad(step, {.skip_long_listing = true});
  std::vector<ReadRequest> requests;
  uint64_t wanted_bytes = 0;
  for (const Leaf& leaf : checkpoint.leaves) {
    const ZarrArray& zarr = leaf.array.zarr;
    ReadRequest& request = requests.emplace_back(ReadRequest{.leaf = &leaf, .dtype = zarr.dtype});
    for (const Box& shard : ShardsOfHugeModel(zarr.shape, processes - 1, processes)) {
      request.into.push_back({shard});
      wanted_bytes += Volume(shard.shape) * ItemSize(zarr.dtype);
    }
  }
  const ReadPlan plan = PlanReads(requests, step.store->traits());
  Print(fmt::format("load on {}: opening and planning", processes),
        SecondsText(opening.Seconds()) + ", " + memory.Text());
  Print(fmt::format("load on {}: data that each reads", processes),
        fmt::format("{} for {}, in {} reads", HumanBytes(plan.stored_bytes),
                    HumanBytes(wanted_bytes), plan.reads.size()));
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) {
  using namespace shardkeep;  // NOLINT(google-build-using-namespace)
  if (argc < 3) {
    fmt::print(stderr, "usage: shardkeep_scale FOLDER PROCESSES [compressed | recovery]\n");
    return 2;
  }
  const std::string mode = argc > 3 ? argv[3] : "";
  const Job job{OpenLocal(argv[1]) / "scale-simulation", std::stoi(argv[2]),
                mode == "compressed" ? Compression::kFast : Compression::kNone};
  fmt::print("\n{} simulated processes{}\n", job.processes, mode.empty() ? "" : ", " + mode);
  if (mode == "recovery") {
    SaveInput input = HugeModel(job.processes);
    SimulateRecovery(job.processes, Plan(job, 0, input).bytes);
    return 0;
  }
  job.step.store->RemoveAll(job.step.path);
  SimulateSave(job);
  ReportIndex(job.step);
  SimulateLoad(job.step, job.processes);
  SimulateLoad(job.step, job.processes / 2);
  job.step.store->RemoveAll(job.step.path);
}
