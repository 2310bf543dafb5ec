#include "checkpoint/load.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "base/arena.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "checkpoint/read.h"
#include "checkpoint/save/pending.h"
#include "checkpoint/writer_id.h"

namespace shardkeep {
namespace {

constexpr uint64_t kArrayAlignment = 64;
// From this size on, rounding up to pages wastes little, and allows direct I/O and huge pages.
constexpr uint64_t kMinPagedBytes = 64 * kKiB;

std::shared_ptr<std::byte> AllocateSmall(uint64_t size) {
  constexpr std::align_val_t kAlignment{kArrayAlignment};
  return {static_cast<std::byte*>(operator new(size, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

// Large arrays are slices of one arena, since most are too small for huge pages of their own.
std::shared_ptr<Arena> Allocate(std::vector<LoadedArray>& arrays) {
  uint64_t total = 0;
  for (const LoadedArray& array : arrays) {
    if (array.size < kMinPagedBytes) continue;
    if (__builtin_add_overflow(total, RoundUp(array.size, kPageBytes), &total)) {
      throw std::bad_alloc();
    }
  }
  auto arena = std::make_shared<Arena>(total);
  for (LoadedArray& array : arrays) {
    array.memory = array.size < kMinPagedBytes ? AllocateSmall(array.size)
                                               : arena->Take(RoundUp(array.size, kPageBytes));
  }
  return arena;
}

Shards WholeArray(const Dims& shape) { return {shape, {Dims(shape.size(), 0)}}; }

// Fills the views that overhang the array with zeros, and cuts them down to what is stored.
void PadOverhang(ReadRequest& request) {
  const Box whole = Box::Whole(request.leaf->array.zarr.shape);
  std::vector<View> inside;
  inside.reserve(request.into.size());
  for (View& view : request.into) {
    if (!Contains(whole, view.box)) {
      std::memset(view.data, 0, Volume(view.box.shape) * ItemSize(request.dtype));
      const std::optional<Box> stored = Intersect(whole, view.box);
      if (!stored) continue;
      view.box = *stored;
    }
    inside.push_back(std::move(view));
  }
  request.into = std::move(inside);
}

// A checkpoint that is overwritten while it is opened seems absent or damaged, so a fault counts
// only once two attempts in a row have shown it.
Checkpoint OpenSteadily(const Location& location, const OpenOptions& options) {
  constexpr int kMaxAttempts = 20;
  std::string last_fault;
  for (int attempt = 1;; ++attempt) {
    const auto is_real = [&](const std::string& fault) {
      return std::exchange(last_fault, fault) == fault || attempt == kMaxAttempts;
    };
    try {
      Checkpoint opened = OpenCheckpoint(location, options);
      if (opened.problems.empty() || is_real(opened.id + opened.problems[0].message)) return opened;
    } catch (const Error& error) {
      const bool is_fault =
          error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kCorrupt;
      if (!is_fault || is_real(error.what())) throw;
    }
  }
}

// In place, the files for Orbax follow the commit, and a reader can arrive in between.
bool MayStillBeSettling(const Checkpoint& checkpoint) {
  constexpr int64_t kSettlingNanos = 60 * kNanosPerSecond;
  return !checkpoint.id.empty() && checkpoint.committed_ns > UnixNanos() - kSettlingNanos &&
         IsWriterAlive(checkpoint.id) != false &&
         std::ranges::none_of(checkpoint.problems, &Problem::loses_data);
}

}  // namespace

Checkpoint OpenForLoad(const Location& location, const OpenOptions& options) {
  WaitForSavesAt(location);
  return OpenSteadily(location, options);
}

void WarnOfFaults(const Checkpoint& checkpoint) {
  if (checkpoint.problems.empty() || MayStillBeSettling(checkpoint)) return;
  std::vector<std::string> messages;
  messages.reserve(checkpoint.problems.size());
  for (const Problem& problem : checkpoint.problems) messages.push_back(problem.message);
  Log(LogLevel::kWarning,
      fmt::format("{0} has a fault, though what was asked for could be read: {1}\n"
                  "Mend it with `shardkeep repair {0} --out NEW_FOLDER`, or `--in-place`.",
                  checkpoint.location.Shown(), Abridged(messages, 3, "; ")));
}

void WarnOfCustomItems(const Checkpoint& checkpoint) {
  if (checkpoint.custom_items.empty()) return;
  std::vector<std::string> folders;
  folders.reserve(checkpoint.custom_items.size());
  for (const std::string& item : checkpoint.custom_items) {
    folders.push_back((checkpoint.directory / item).Shown());
  }
  Log(LogLevel::kWarning,
      fmt::format("not loaded, being in a custom handler's own format: {}. Restore that with its "
                  "handler, through shardkeep.orbax; with `select`, or `like` and "
                  "extra=\"ignore\", this is not logged.",
                  Abridged(folders, 5)));
}

void CheckNotLost(const Checkpoint& checkpoint, std::span<const size_t> leaves) {
  std::vector<std::string> names;
  std::string reason;
  for (const size_t index : leaves) {
    const Leaf& leaf = checkpoint.leaves.at(index);
    if (leaf.lost.empty()) continue;
    if (names.empty()) reason = leaf.lost;
    names.push_back(Shown(leaf.path));
  }
  if (names.empty()) return;
  Fail(ErrorCode::kCorrupt,
       "cannot load {1} from {0}: {2}\nRun `shardkeep verify {0}` to see what is still intact.",
       checkpoint.location.Shown(), Abridged(names, 5), reason);
}

bool WasReplaced(const Location& location, const Checkpoint& opened) {
  const Checkpoint now = OpenSteadily(location, {.skip_long_listing = true});
  return now.id != opened.id || now.location.path != opened.location.path;
}

std::vector<LoadedArray> LoadArrays(const Checkpoint& checkpoint,
                                    std::span<const ArrayWanted> wanted) {
  const Stopwatch stopwatch;
  std::vector<ReadRequest> requests;
  std::vector<LoadedArray> arrays;
  for (const ArrayWanted& array : wanted) {
    const Leaf& leaf = checkpoint.leaves.at(array.leaf);
    SK_CHECK(leaf.kind == LeafKind::kArray);
    const Shards shards = array.shards ? *array.shards : WholeArray(leaf.array.zarr.shape);
    ReadRequest& request = requests.emplace_back(ReadRequest{.leaf = &leaf, .dtype = array.dtype});
    SK_CHECK(shards.shape.size() == leaf.array.zarr.shape.size());
    for (const Dims& origin : shards.origins) {
      request.into.push_back(
          DenseView<std::byte>({origin, shards.shape}, nullptr, ItemSize(array.dtype)));
    }
    const uint64_t bytes = Volume(shards.shape) * ItemSize(array.dtype);
    const uint64_t stride = RoundUp(bytes, bytes < kMinPagedBytes ? kArrayAlignment : kPageBytes);
    arrays.push_back({.shard_stride = stride, .size = stride * shards.origins.size()});
  }

  const std::shared_ptr<Arena> arena = Allocate(arrays);
  ThreadPool ahead(1);
  ahead.Submit([&] { arena->FaultIn(); });
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::vector<View>& views = requests[i].into;
    for (size_t k = 0; k < views.size(); ++k) {
      views[k].data = arrays[i].memory.get() + k * arrays[i].shard_stride;
    }
    PadOverhang(requests[i]);
  }
  const uint64_t fetched = ReadArrays(checkpoint, requests);
  Log(LogLevel::kInfo, fmt::format("read {} from {} in {:.2f} s", HumanBytes(fetched),
                                   checkpoint.location.Shown(), stopwatch.Seconds()));
  return arrays;
}

}  // namespace shardkeep
