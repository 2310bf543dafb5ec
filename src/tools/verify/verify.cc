#include "tools/verify/verify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>

#include "array/to_double.h"
#include "base/error.h"
#include "base/text.h"
#include "commit/pending.h"
#include "load/load.h"
#include "load/read.h"
#include "open/every_step.h"
#include "open/locate.h"
#include "open/passed_over.h"
#include "tools/verify/index_check.h"
#include "tools/verify/other_items.h"

namespace shardkeep {
namespace {

// Each holds a chunk or two, which keeps the whole within 256 MiB on a machine of any size.
constexpr int kMaxVerifyThreads = 8;
// Damaged leaves beyond this many share one problem, which keeps a report readable.
constexpr size_t kMaxDamageProblems = 10;

bool HasChecksum(const Array& array, const Contents& contents) {
  if (!array.chunks.empty() && contents.files[array.chunks[0].file].crc) return true;
  return std::ranges::any_of(array.zarr.codecs, [](const Codec& codec) {
    return codec.kind == Codec::Kind::kCrc32c || codec.kind == Codec::Kind::kGzip;
  });
}

bool MayBeNonFinite(const Leaf& leaf) {
  const DTypeClass kind = ClassOf(leaf.array.zarr.dtype);
  return kind == DTypeClass::kFloating || kind == DTypeClass::kComplex;
}

// Thread-safe.
class NonFiniteCounter {
 public:
  void Count(const Leaf& leaf, const ConstView& piece) {
    if (!MayBeNonFinite(leaf)) return;
    uint64_t nan = 0;
    uint64_t infinite = 0;
    ForEachDouble(piece, leaf.array.zarr.dtype, [&](std::span<const double> values) {
      for (const double value : values) {
        if (!std::isfinite(value)) ++(std::isnan(value) ? nan : infinite);
      }
    });
    if (nan + infinite == 0) return;
    const std::lock_guard lock(mutex_);
    counts_[&leaf].nan += nan;
    counts_[&leaf].infinite += infinite;
  }

  // What was read of a leaf that then failed its checksum means nothing.
  std::vector<NonFiniteLeaf> OfWholeLeaves() const {
    std::vector<NonFiniteLeaf> found;
    for (const auto& [leaf, count] : counts_) {
      if (leaf->lost.empty()) found.push_back({leaf->path, count.nan, count.infinite});
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::map<const Leaf*, NonFiniteLeaf> counts_;
};

// Counts decoded pieces and not chunks, since a whole array may be one. Thread-safe.
struct Meter {
  const Progress& on_progress;
  std::string work;
  uint64_t total = 0;
  uint64_t done = 0;
  std::mutex mutex{};

  void Advance(uint64_t bytes) {
    if (!on_progress) return;
    const std::lock_guard lock(mutex);
    on_progress(work, done += bytes, total);
  }
};

// What is wrong with each bad chunk of one leaf.
struct Damage {
  uint64_t chunks = 0;
  std::string example;
};

void NoteDamage(const std::map<Leaf*, Damage>& damaged, std::vector<Problem>& problems) {
  size_t noted = 0;
  for (const auto& [leaf, damage] : damaged) {
    leaf->lost = damage.example;
    if (++noted > kMaxDamageProblems) continue;
    std::string message =
        fmt::format("{} has {}: {}", Shown(leaf->path),
                    Counted(damage.chunks, "bad chunk", "bad chunks"), damage.example);
    if (noted == 1) message += ". The bytes changed after the save, on a disk or during a copy";
    problems.push_back({"damaged_chunk", std::move(message), true});
  }
  if (noted <= kMaxDamageProblems) return;
  problems.push_back(
      {"damaged_chunk",
       fmt::format("there are bad chunks in {} too",
                   Counted(noted - kMaxDamageProblems, "other leaf", "other leaves")),
       true});
}

void Summarize(const Checkpoint& checkpoint, Verdict& verdict) {
  verdict.problems = checkpoint.problems;
  verdict.leaves = checkpoint.leaves.size();
  for (const Leaf& leaf : checkpoint.leaves) {
    if (!leaf.lost.empty()) verdict.lost.push_back({leaf.path, leaf.lost});
    if (leaf.kind != LeafKind::kArray) continue;
    verdict.bytes += leaf.lost.empty() ? leaf.array.zarr.bytes() : 0;
    verdict.arrays += 1;
    verdict.arrays_without_checksums += HasChecksum(leaf.array, checkpoint) ? 0 : 1;
  }
  if (!verdict.problems.empty()) verdict.state = Health::kRecoverable;
  const bool loses_files =
      std::ranges::count(verdict.problems, "damaged_custom_file", &Problem::kind) > 0;
  if (!verdict.lost.empty() || loses_files) verdict.state = Health::kDamaged;
}

Verdict Unreadable(const Location& location, const Error& error, const VerifyOptions& options) {
  return {.location = location,
          .state = Health::kDamaged,
          .problems = {{"unreadable", error.what(), true}},
          .quick = options.quick};
}

Verdict VerifyOne(const Location& location, const VerifyOptions& options) {
  try {
    Verdict verdict;
    ReadCheckpoint(location, {.needs_index_files = true},
                   [&](Checkpoint checkpoint, ReadAttempt& attempt) {
                     verdict = Examine(checkpoint, options);
                     if (verdict.state != Health::kHealthy) attempt.ConfirmDamage();
                   });
    return verdict;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt) throw;
    return Unreadable(location, error, options);
  }
}

Verification VerifyRun(const Location& run, const VerifyOptions& options) {
  std::map<std::string, Verdict> verdicts;
  std::vector<Step> steps = ReadEveryStep(
      run, /*threads=*/1,
      [&](const Step& step) {
        if (step.state != StepState::kCommitted) return;
        verdicts[step.name] = VerifyOne(run / step.name, options);
      },
      [&](const Step& step, const Error& error) {
        verdicts[step.name] = Unreadable(run / step.name, error, options);
      });
  Verification result;
  result.run = run;
  const std::optional<StepName> latest = LatestOwnStep(steps);
  const std::optional<std::string> prefix = MainPrefix(steps);
  for (Step& step : steps) {
    std::optional<Verdict> verdict;
    if (step.state == StepState::kCommitted) {
      verdict = static_cast<Verdict&>(result) = verdicts.at(step.name);
    }
    result.steps.push_back({std::move(step), std::move(verdict)});
  }
  // The verdict is that of the step which a load takes, and not of a copy such as `best_9`.
  for (const auto& [step, verdict] : result.steps) {
    if (verdict && step.prefix == prefix) static_cast<Verdict&>(result) = *verdict;
  }
  if (latest) result.passed_over = PassedOverWarning(run, run.store->List(run.path, ""), latest);
  // This throws unless a first step has just been committed.
  if (!result.location.store) static_cast<Verdict&>(result) = VerifyOne(run, options);
  return result;
}

}  // namespace

std::string_view NameOf(Health health) {
  constexpr std::array<std::string_view, 3> kNames = {"healthy", "recoverable", "damaged"};
  return kNames[static_cast<size_t>(health)];
}

std::string_view Verdict::checksums() const {
  if (arrays_without_checksums == 0 && !format.empty()) return "all";
  return arrays_without_checksums == arrays ? "none" : "some";
}

std::vector<NonFiniteLeaf> ReadEveryChunk(Checkpoint& checkpoint, const VerifyOptions& options) {
  NonFiniteCounter counter;
  Meter meter{options.on_progress, "reading " + Printable(BaseName(checkpoint.location.path))};
  std::vector<Leaf*> leaves;
  std::vector<ReadRequest> requests;
  for (Leaf& leaf : checkpoint.leaves) {
    if (leaf.kind != LeafKind::kArray || !leaf.lost.empty()) continue;
    const auto visit = [&](const ConstView& piece) {
      if (options.nan) counter.Count(leaf, piece);
      meter.Advance(Volume(piece.box.shape) * ItemSize(leaf.array.zarr.dtype));
    };
    meter.total += leaf.array.zarr.bytes();
    leaves.push_back(&leaf);
    requests.push_back({.leaf = &leaf, .dtype = leaf.array.zarr.dtype, .visit = visit});
  }

  std::map<Leaf*, Damage> damaged;
  const auto on_damage = [&](size_t request, const Error& error) {
    Damage& damage = damaged[leaves[request]];
    // The same one, whatever the order of the threads.
    if (++damage.chunks == 1 || error.what() < damage.example) damage.example = error.what();
  };
  ReadArrays(checkpoint, requests, {.on_damage = on_damage, .max_threads = kMaxVerifyThreads});
  NoteDamage(damaged, checkpoint.problems);
  return counter.OfWholeLeaves();
}

std::optional<std::string> FindNonFinite(const Location& location, int part, int parts) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> names;
  try {
    ReadCheckpoint(location, [&](Checkpoint checkpoint) {
      int64_t turn = 0;
      std::erase_if(checkpoint.leaves, [&](const Leaf& leaf) {
        return !MayBeNonFinite(leaf) || turn++ % parts != part;
      });
      names.clear();
      for (const NonFiniteLeaf& leaf : ReadEveryChunk(checkpoint, {.nan = true})) {
        names.push_back(fmt::format("{} has {} NaN and {} infinite", Shown(leaf.path), leaf.nan,
                                    leaf.infinite));
      }
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCorrupt && error.code() != ErrorCode::kNotFound) throw;
  }
  return names.empty() ? std::nullopt : std::optional(Abridged(names, kMostNamed, "; "));
}

Verdict Examine(Checkpoint& checkpoint, const VerifyOptions& options) {
  Verdict verdict{
      .location = checkpoint.location, .format = checkpoint.format, .quick = options.quick};
  if (!checkpoint.id.empty()) CheckIndexFiles(checkpoint.directory, checkpoint.problems);
  if (!options.quick) verdict.non_finite = ReadEveryChunk(checkpoint, options);
  if (!options.quick) CheckCustomFiles(checkpoint);
  verdict.other_items = OtherItems(checkpoint);
  Summarize(checkpoint, verdict);
  return verdict;
}

const StepVerdict* Verification::NewestIntact() const {
  for (size_t i = steps.size(); i-- > 0;) {
    if (const auto& verdict = steps[i].verdict; verdict && verdict->intact()) return &steps[i];
  }
  return nullptr;
}

bool Verification::AnyStepNeedsAttention() const {
  return needs_attention() || std::ranges::any_of(steps, [](const StepVerdict& each) {
           return each.verdict && each.verdict->needs_attention();
         });
}

Verification Verify(const Location& location, const VerifyOptions& options) {
  if (options.quick && options.nan) {
    Fail(ErrorCode::kInvalid, "a quick check reads no values, so it cannot look for NaN");
  }
  WaitForSavesAt(location);
  const Place place = Locate(location);
  if (place.kind == PlaceKind::kRun) return VerifyRun(place.location, options);
  // By the caller's path, since a model may be published again under another name.
  Verdict verdict = VerifyOne(location, options);
  if (verdict.format.empty()) verdict.location = place.location;
  return {std::move(verdict)};
}

std::vector<Path> PathsOf(const std::vector<LostLeaf>& leaves) {
  std::vector<Path> paths;
  paths.reserve(leaves.size());
  for (const LostLeaf& leaf : leaves) paths.push_back(leaf.path);
  return paths;
}

}  // namespace shardkeep
