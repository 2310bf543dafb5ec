#include "tools/doctor/checks.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "commit/commit.h"
#include "load/load.h"
#include "load/read.h"
#include "save/save.h"
#include "store/writer_id.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

// The size of a large weight. With the next constant, it bounds the memory that a check takes.
constexpr uint64_t kSampleLeafBytes = 32 * kMiB;
constexpr size_t kSampleLeavesPerLoad = 8;

// Bytes that no file system can compress, and that differ for each `seed`.
Buffer RandomBuffer(uint64_t size, uint64_t seed) {
  Buffer buffer(RoundUp(size, sizeof(uint64_t)));
  std::generate_n(reinterpret_cast<uint64_t*>(buffer.data()), buffer.size() / sizeof(uint64_t),
                  std::mt19937_64(seed));
  return buffer;
}

// A tree of random byte arrays of any total size. Each is a different slice of one buffer.
class SampleTree {
 public:
  SampleTree(uint64_t size_bytes, uint64_t seed)
      : size_bytes_(size_bytes),
        leaves_(RoundUp(size_bytes, kSampleLeafBytes) / kSampleLeafBytes),
        random_(
            RandomBuffer(std::min(size_bytes, kSampleLeafBytes) + leaves_ * kShiftBytes, seed)) {}

  // Returns the seconds until it was durable.
  double SaveTo(const Location& destination, bool overwrite) const {
    SaveInput input;
    Sources sources;
    for (size_t i = 0; i < leaves_; ++i) {
      const Dims shape = ShapeOf(i);
      Leaf leaf{.kind = LeafKind::kArray,
                .array = {.zarr = {.dtype = DType::kUint8, .shape = shape}}};
      PutUnder(fmt::format("w{:06}", i), std::span(&leaf, 1));
      input.contents.leaves.push_back(std::move(leaf));
      sources[i] = {DenseView(Box::Whole(shape), Elements(i).data(), 1)};
    }
    const Stopwatch stopwatch;
    Save save(destination, std::move(input), {.overwrite = overwrite});
    save.Capture(sources);
    save.Finish();
    return stopwatch.Seconds();
  }

  // Returns the seconds of loading, without those of comparing. kCorrupt unless it is this tree.
  double LoadAndCompare(const Location& location) const {
    const Stopwatch opening;
    const Checkpoint checkpoint = OpenForLoad(location);
    double seconds = opening.Seconds();
    if (!checkpoint.problems.empty()) {
      Fail(ErrorCode::kCorrupt, "a new checkpoint has a fault: {}", checkpoint.problems[0].message);
    }
    if (checkpoint.leaves.size() != leaves_) FailDifferent();
    const Buffer space(std::min(size_bytes_, kSampleLeavesPerLoad * kSampleLeafBytes));
    for (size_t first = 0; first < leaves_; first += kSampleLeavesPerLoad) {
      const size_t count = std::min(kSampleLeavesPerLoad, leaves_ - first);
      std::vector<ReadRequest> requests;
      for (size_t i = 0; i < count; ++i) {
        const Leaf& leaf = checkpoint.leaves[first + i];
        if (leaf.array.zarr.shape != ShapeOf(first + i)) FailDifferent();
        std::byte* into = space.data() + i * kSampleLeafBytes;
        requests.push_back(
            {&leaf, {DenseView(Box::Whole(ShapeOf(first + i)), into, 1)}, DType::kUint8});
      }
      const Stopwatch loading;
      ReadArrays(checkpoint, requests);
      seconds += loading.Seconds();
      for (size_t i = 0; i < count; ++i) {
        const Bytes saved = Elements(first + i);
        if (std::memcmp(requests[i].into[0].data, saved.data(), saved.size()) != 0) FailDifferent();
      }
    }
    return seconds;
  }

 private:
  // Each leaf starts this much further into the random bytes, so that no two are equal.
  static constexpr uint64_t kShiftBytes = 64;

  [[noreturn]] static void FailDifferent() {
    Fail(ErrorCode::kCorrupt, "what was loaded is not what was last saved");
  }

  Bytes Elements(size_t leaf) const {
    return {random_.data() + leaf * kShiftBytes,
            std::min(kSampleLeafBytes, size_bytes_ - leaf * kSampleLeafBytes)};
  }

  Dims ShapeOf(size_t leaf) const { return {static_cast<int64_t>(Elements(leaf).size())}; }

  uint64_t size_bytes_;
  size_t leaves_;
  Buffer random_;
};

// Asks the engine which protocol a save to `destination` would take now.
bool WouldStage(const Location& destination, bool overwrite) {
  const WriterId id;
  const auto commit = Commit::Choose(destination, id.text(), {.overwrite = overwrite});
  return commit->directory().path != destination.path;
}

// A commit in place rests on this, and some servers accept the condition and ignore it.
bool RefusesTakenName(const Location& file) {
  file.store->Put(file.path, "first", PutMode::kExclusive);
  try {
    file.store->Put(file.path, "second", PutMode::kExclusive);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExists) throw;
    return file.store->Get(file.path, kKiB) == "first";
  }
  return false;
}

DoctorCheck CheckCommit(const Location& folder) {
  const Location destination = folder / "checkpoint";
  const auto save_is_staged = [&](bool overwrite) {
    const bool staged = WouldStage(destination, overwrite);
    const SampleTree tree(kPageBytes, /*seed=*/overwrite ? 2 : 1);
    tree.SaveTo(destination, overwrite);
    tree.LoadAndCompare(destination);
    return staged;
  };
  const bool renames = save_is_staged(/*overwrite=*/false);
  const bool exchanges = save_is_staged(/*overwrite=*/true);
  const bool exclusive = RefusesTakenName(folder / "exclusive");
  DoctorCheck check{
      .detail = fmt::format("A new checkpoint is committed by {}, and an overwrite by {}.",
                            renames ? "renaming its folder" : "creating its record in place",
                            exchanges ? "exchanging two folders" : "replacing the record in place"),
      .figures = {{"new", std::string(renames ? "rename" : "in_place")},
                  {"overwrite", std::string(exchanges ? "exchange" : "in_place")},
                  {"exclusive_create", exclusive}}};
  if (!exclusive) {
    check.state = CheckState::kFailed;
    check.detail =
        "A file that was to be created only if absent replaced another, so two writers could both "
        "commit one checkpoint. The storage must honour conditional writes.";
  }
  return check;
}

DoctorCheck CheckDirectIo(const Location& folder) {
  Store& store = *folder.store;
  if (store.abilities().publishes_whole_files) {
    return {.state = CheckState::kSkipped, .detail = "A bucket has no page cache to bypass."};
  }
  const std::string path = (folder / "block").path;
  const uint64_t size = store.traits().read_bytes;
  const Buffer written = RandomBuffer(size, /*seed=*/3);
  const std::unique_ptr<FileWriter> writer = store.OpenWriter(path, size);
  writer->Append({written.data(), size});
  writer->Finish();
  const Buffer read(size);
  const std::unique_ptr<FileReader> reader = store.OpenReader(path);
  reader->ReadInto(0, {read.data(), size});
  if (std::memcmp(read.data(), written.data(), size) != 0) {
    Fail(ErrorCode::kCorrupt, "a block was read back with other bytes than were written");
  }
  const bool writes = writer->direct_bytes() == size;
  const bool reads = reader->direct_bytes() == size;
  const auto way = [](bool direct) { return direct ? "bypassed" : "went through"; };
  return {.detail = fmt::format("A write {} the page cache, and reading it back {} it.",
                                way(writes), way(reads)),
          .figures = {{"writes", writes}, {"reads", reads}}};
}

DoctorCheck CheckLinks(const Location& folder) {
  Store& store = *folder.store;
  const std::string original = (folder / "original").path;
  const std::string link = (folder / "link").path;
  store.Put(original, "old", PutMode::kUnseen);
  if (!store.Link(original, link)) {
    return {.detail = "The storage refuses links, so incremental steps are written in full.",
            .figures = {{"supported", false}}};
  }
  store.Put(original, "new", PutMode::kReplace);
  store.Remove(original);
  if (store.Get(link, kKiB) != "old") {
    Fail(ErrorCode::kCorrupt, "a link changed when its original was replaced");
  }
  return {
      .detail = fmt::format("Incremental steps can share files, by {}.",
                            store.abilities().hard_links ? "hard links" : "copies on the server"),
      .figures = {{"supported", true}}};
}

DoctorCheck CheckThroughput(const Location& folder, uint64_t size_bytes) {
  const SampleTree tree(size_bytes, /*seed=*/4);
  const double save_s = tree.SaveTo(folder / "checkpoint", /*overwrite=*/false);
  const double load_s = tree.LoadAndCompare(folder / "checkpoint");
  const auto bytes = static_cast<double>(size_bytes);
  return {.detail = "A durable save from host memory and a load gave the same bytes.",
          .figures = {{"save_seconds", save_s},
                      {"save_rate_bytes_per_second", bytes / save_s},
                      {"load_seconds", load_s},
                      {"load_rate_bytes_per_second", bytes / load_s}}};
}

}  // namespace

void CheckStorage(const Location& scratch, uint64_t size_bytes, const CheckSink& report) {
  const auto run = [&](const std::string& name, const auto& body) {
    const Location folder = scratch / name;
    DoctorCheck check;
    try {
      folder.store->MakeDirectory(folder.path);
      check = body(folder);
    } catch (const Error& error) {
      check = {.state = CheckState::kFailed, .detail = error.what()};
    }
    CheckInterrupt();
    check.name = name;
    report(check);
    // To make room for the next. What stays goes with the scratch folder.
    TryCleanUp(folder, [&] { folder.store->RemoveAll(folder.path); });
  };
  run("commit", CheckCommit);
  run("direct_io", CheckDirectIo);
  run("links", CheckLinks);
  run("throughput", [&](const Location& folder) { return CheckThroughput(folder, size_bytes); });
}

}  // namespace shardkeep
