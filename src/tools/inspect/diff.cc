#include "tools/inspect/diff.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "array/to_double.h"
#include "base/buffer.h"
#include "base/json.h"
#include "base/thread_pool.h"
#include "load/window_reader.h"
#include "tree/paths.h"

namespace shardkeep {
namespace {

constexpr uint64_t kWindowBytes = 32 * kMiB;  // Of each side.
// How many elements one thread compares at a time: a whole number of the batches that are
// converted.
constexpr size_t kTaskElements = 128 * kDoublesBatch;

DType DTypeOf(const Leaf* leaf) { return leaf->array.zarr.dtype; }

// Sums are long doubles, in which no finite double or its square overflows.
struct Tally {
  uint64_t count = 0;
  long double largest = 0;
  long double squared_distance = 0;
  long double squared_norm = 0;

  void Add(const Tally& other) {
    count += other.count;
    if (other.largest > largest || std::isnan(other.largest)) largest = other.largest;
    squared_distance += other.squared_distance;
    squared_norm += other.squared_norm;
  }

  void AddDistance(long double distance) {
    if (distance != 0) Add({1, distance, distance * distance});
  }

  ValueDifference Result() const {
    const long double relative = count == 0 ? 0 : std::sqrt(squared_distance / squared_norm);
    return {count, static_cast<double>(largest), static_cast<double>(relative)};
  }
};

long double Distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::abs(static_cast<long double>(a) - b);
}

// Consecutive elements of two leaves, in memory, which one thread compares.
struct Task {
  size_t pair = 0;
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  size_t count = 0;
};

Tally CompareBatch(DType a_type, DType b_type, const Task& batch) {
  const size_t parts = ComponentsOf(a_type);
  std::array<double, 2 * kDoublesBatch> a;
  std::array<double, 2 * kDoublesBatch> b;
  Tally tally;
  ToDoubles(a_type, batch.a, {a.data(), batch.count * parts});
  for (size_t i = 0; i < batch.count * parts; ++i) {
    if (std::isfinite(a[i])) tally.squared_norm += static_cast<long double>(a[i]) * a[i];
  }
  const size_t a_size = ItemSize(a_type);
  const size_t b_size = ItemSize(b_type);
  if (a_type == b_type && std::memcmp(batch.a, batch.b, batch.count * a_size) == 0) return tally;

  ToDoubles(b_type, batch.b, {b.data(), batch.count * parts});
  const bool integers =
      ClassOf(a_type) == DTypeClass::kInteger && ClassOf(b_type) == DTypeClass::kInteger;
  for (size_t i = 0; i < batch.count; ++i) {
    if (parts == 2) {
      tally.AddDistance(
          std::hypot(Distance(a[2 * i], b[2 * i]), Distance(a[2 * i + 1], b[2 * i + 1])));
    } else if (integers && std::abs(a[i]) >= 0x1p53) {
      tally.AddDistance(std::abs(ExactInteger(a_type, batch.a + i * a_size) -
                                 ExactInteger(b_type, batch.b + i * b_size)));
    } else {
      tally.AddDistance(Distance(a[i], b[i]));
    }
  }
  return tally;
}

// Gathers boxes of pairs of arrays until they fill a window, and then compares them in parallel.
class Comparer {
 public:
  Comparer(const Checkpoint& a, const Checkpoint& b, std::vector<LeafDifference>& pairs,
           const Progress& on_progress)
      : a_{&a}, b_{&b}, pairs_(pairs), tallies_(pairs.size()), on_progress_(on_progress) {}

  // Fills in `values` for the pairs that have them.
  void Run() {
    for (const LeafDifference& pair : pairs_)
      total_ += pair.values ? pair.a->array.zarr.bytes() : 0;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      if (pairs_[i].values) AddPair(i);
    }
    Flush();
    a_.reader.Finish();
    b_.reader.Finish();
    for (size_t i = 0; i < pairs_.size(); ++i) {
      if (pairs_[i].values) pairs_[i].values = tallies_[i].Result();
    }
  }

 private:
  struct Side {
    const Checkpoint* checkpoint;
    WindowReader reader{kWindowBytes};
    Buffer buffer{kWindowBytes};
    uint64_t used = 0;
    std::vector<WindowPart> parts;

    const std::byte* Add(const Leaf* leaf, const Box& box) {
      std::byte* data = buffer.data() + used;
      parts.push_back({{checkpoint, leaf}, DenseView(box, data, ItemSize(DTypeOf(leaf)))});
      used += Volume(box.shape) * ItemSize(DTypeOf(leaf));
      return data;
    }

    void Read() {
      reader.Read(parts);
      parts.clear();
      used = 0;
    }
  };

  void AddPair(size_t number) {
    const LeafDifference& pair = pairs_[number];
    const Dims& shape = pair.a->array.zarr.shape;
    if (Volume(shape) == 0) return;
    const size_t a_size = ItemSize(DTypeOf(pair.a));
    const size_t b_size = ItemSize(DTypeOf(pair.b));
    const size_t widest = std::max(a_size, b_size);
    const Grid boxes(shape, SlabShape(shape, static_cast<int64_t>(kWindowBytes / widest)));
    for (int64_t i = 0; i < boxes.size(); ++i) {
      const Box box = boxes.ClippedCell(i);
      const auto count = static_cast<size_t>(Volume(box.shape));
      if (std::max(a_.used, b_.used) + count * widest > kWindowBytes) Flush();
      const std::byte* a = a_.Add(pair.a, box);
      const std::byte* b = b_.Add(pair.b, box);
      for (size_t at = 0; at < count; at += kTaskElements) {
        tasks_.push_back(
            {number, a + at * a_size, b + at * b_size, std::min(kTaskElements, count - at)});
      }
    }
  }

  Tally Compare(const Task& task) const {
    const DType a = DTypeOf(pairs_[task.pair].a);
    const DType b = DTypeOf(pairs_[task.pair].b);
    Tally tally;
    for (size_t at = 0; at < task.count; at += kDoublesBatch) {
      tally.Add(CompareBatch(a, b,
                             {task.pair, task.a + at * ItemSize(a), task.b + at * ItemSize(b),
                              std::min(kDoublesBatch, task.count - at)}));
    }
    return tally;
  }

  void Flush() {
    done_ += a_.used;
    a_.Read();
    b_.Read();
    std::vector<Tally> found(tasks_.size());
    ParallelFor(tasks_.size(), ComputeThreads(),
                [&](size_t i, int /*worker*/) { found[i] = Compare(tasks_[i]); });
    for (size_t i = 0; i < tasks_.size(); ++i) tallies_[tasks_[i].pair].Add(found[i]);
    tasks_.clear();
    if (on_progress_) on_progress_("comparing", done_, total_);
  }

  Side a_;
  Side b_;
  std::vector<LeafDifference>& pairs_;
  std::vector<Tally> tallies_;
  std::vector<Task> tasks_;
  const Progress& on_progress_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

// What can be told without reading an array. kValue is only a guess until then.
LeafDifference Pair(const Leaf& a, const Leaf& b) {
  if (!a.lost.empty() || !b.lost.empty()) return {Change::kLost, &a, &b};
  if (a.kind != b.kind) return {Change::kType, &a, &b};
  if (a.kind != LeafKind::kArray) return {Change::kValue, &a, &b};
  if (a.array.zarr.shape != b.array.zarr.shape ||
      ComponentsOf(DTypeOf(&a)) != ComponentsOf(DTypeOf(&b))) {
    return {Change::kType, &a, &b};
  }
  const bool same_type = DTypeOf(&a) == DTypeOf(&b) && a.array.key_impl == b.array.key_impl;
  return {same_type ? Change::kValue : Change::kType, &a, &b, ValueDifference{}};
}

bool IsEqual(const LeafDifference& pair) {
  if (pair.change != Change::kValue) return false;
  if (pair.values) return pair.values->count == 0;
  if (pair.a->kind == LeafKind::kJson) return StrictJson(pair.a->text) == StrictJson(pair.b->text);
  return pair.a->text == pair.b->text;
}

std::vector<LeafDifference> PairUp(const Checkpoint& a, const Checkpoint& b) {
  const std::vector<const Leaf*> paired = PairLeaves(a.leaves, b.leaves);
  std::vector<bool> is_paired(b.leaves.size());
  std::vector<LeafDifference> pairs;
  for (size_t i = 0; i < paired.size(); ++i) {
    if (paired[i] == nullptr) {
      pairs.push_back({Change::kOnlyInA, &a.leaves[i]});
      continue;
    }
    pairs.push_back(Pair(a.leaves[i], *paired[i]));
    is_paired[paired[i] - b.leaves.data()] = true;
  }
  for (size_t i = 0; i < b.leaves.size(); ++i) {
    if (!is_paired[i]) pairs.push_back({Change::kOnlyInB, nullptr, &b.leaves[i]});
  }
  return pairs;
}

}  // namespace

Differences Diff(const Checkpoint& a, const Checkpoint& b, const Progress& on_progress) {
  Differences result{PairUp(a, b)};
  Comparer(a, b, result.leaves, on_progress).Run();
  result.equal_leaves = std::erase_if(result.leaves, IsEqual);
  return result;
}

}  // namespace shardkeep
